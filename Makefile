.PHONY: demo test test-long test-1.30 test-1.33 test-cluster test-gitops soak model lint crds bench fuzz install

demo:
	@scripts/tools.sh etcd kube-apiserver kube-controller-manager kubectl helm
	cargo build --locked --bin coder-lifecycle --example demo
	@cargo run --quiet --example demo -- $(if $(KEEP),--keep)

# Several cluster tests mostly wait, so more threads than cores pay off. GOGC trades memory for a quarter of the CPU time
# that the Kubernetes programs take.
TEST = GOGC=$${GOGC:-400} RUST_TEST_THREADS=$${RUST_TEST_THREADS:-6} cargo test --locked

# These take long at any size, so `make test` leaves them to `make test-long`.
LONG = many_provisioners_come_back a_restore_that_is_killed a_move_that_is_killed \
	many_rounds_against killing_both_replicas a_controller_that_is_frozen the_dry_run_agrees_with \
	keeping::installation a_retained_key_survives_every_delete guides:: both_plans_agree no_values::commands \
	no_values::records a_wrong_list_of_controllers every_option_renders held_keys_cost_no_calls a_cluster_scoped_kind_works \
	a_crd_that_serves_no_version two_hundred_manifests audit_pages_through doctor_names_the_true_cause it_never_creates_twice \
	a_release_takes_over a_crd_may_come_and_go targets_are_checked_again the_namespace_that_it_is_pinned_to \
	an_observer_may_be_edited observers_and_twins a_secret_without_a_value_fails

# Each of these starts an installation of its own, breaks or floods it, and waits on the real clock for it to recover.
OUTAGES = replicas_agree_on_a_ca recovery:: rollout:: the_metrics_show_each_fault a_burst_beyond_the_limit \
	a_hanging_deployment_unverifies connections_go_silent a_restarted_api_server_is_ready a_flood_cannot_drown \
	a_stalled_log_drops could_not_list_the_ownerships writes_that_need_no_look_up a_second_webhook_or_a_killed no_values::outage

test:
	@scripts/tools.sh
	$(TEST) -- $(addprefix --skip=,$(LONG) $(OUTAGES))

test-long:
	@scripts/tools.sh
	$(TEST) --test suite -- $(LONG) $(OUTAGES)

test-1.30:
	KUBERNETES_VERSION=1.30.3 TOOLS_DIR=$(CURDIR)/.tools/1.30 $(MAKE) test

test-1.33:
	KUBERNETES_VERSION=1.33.4 TOOLS_DIR=$(CURDIR)/.tools/1.33 $(MAKE) test

# The webhook as pods on a real kubelet.
test-cluster:
	scripts/test-cluster.sh

# Argo CD's controller listens on every address, so these tests get a network that has only loopback.
test-gitops:
	@scripts/tools.sh etcd kube-apiserver kube-controller-manager kubectl helm argocd redis-server
	cargo test --locked --test suite --no-run
	unshare --map-root-user --net sh -c 'ip link set lo up && $(TEST) --offline --test suite -- --ignored argo_cd::'

# The whole cluster suite at full size, and with every wait on the real clock. ONLY picks tests by name.
soak:
	@scripts/tools.sh
	cargo build --locked --bins --examples
	SOAK=1 $(TEST) --test suite -- --test-threads=$${RUST_TEST_THREADS:-3} $(ONLY)

# The model test with many more histories than `make test` plays.
model:
	MODEL_SEQUENCES=$(or $(SEQUENCES),20000) cargo test --locked --lib no_history_loses_a_target

lint:
	@scripts/tools.sh helm shellcheck cargo-deny opa actionlint
	cargo fmt --check
	rustfmt --check --edition 2024 fuzz/fuzz_targets/*.rs
	cargo clippy --locked --all-targets -- -D warnings
	.tools/bin/cargo-deny --log-level error check bans licenses sources
	.tools/bin/shellcheck scripts/*.sh .ci/run
	.tools/bin/actionlint -shellcheck .tools/bin/shellcheck .github/workflows/*.yaml
	.tools/bin/helm lint --strict charts/coder-lifecycle
	.tools/bin/opa fmt --fail --list benches/suite/policy.rego
	.tools/bin/opa check --strict benches/suite/policy.rego

crds:
	UPDATE_CRDS=1 cargo test --lib the_charts_crds

# PARTS picks some of: throughput api adoption burst seats idle comeback held scale audit check flood
bench:
	@scripts/tools.sh etcd kube-apiserver kube-controller-manager kubectl helm opa h2load
	cargo bench --locked --bench suite -- $(PARTS)

# The program has no unsafe code, so the fuzzer needs no sanitizer, and with that no nightly toolchain.
fuzz:
	command -v cargo-fuzz >/dev/null || cargo install --locked cargo-fuzz
	mkdir -p fuzz/corpus/review
	cp Cargo.lock fuzz/
	cargo fuzz run --sanitizer none --codegen-units 16 review fuzz/corpus/review fuzz/seeds -- \
		-dict=fuzz/review.dict -max_total_time=$(or $(SECONDS),300)

# The link makes it `kubectl coder-lifecycle` too.
install:
	cargo install --locked --path .
	ln -sf coder-lifecycle "$${CARGO_INSTALL_ROOT:-$${CARGO_HOME:-$$HOME/.cargo}}/bin/kubectl-coder_lifecycle"
