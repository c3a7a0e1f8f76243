//! A Secret's value is never printed, and a user's text stays text.

use super::*;

fn run(folder: &Folder, words: &str, input: &str) -> Run {
    let mut command = Command::new(built(NAME));
    command
        .current_dir(folder.path())
        .envs([("CODER_URL", "http://127.0.0.1:1"), ("CODER_SESSION_TOKEN", "unused")]);
    Run::of(command.args(words.split(' ')), input.as_bytes())
}

#[test]
fn no_mistake_beside_a_secrets_value_prints_it() {
    const VALUE: &str = "hunter2";
    let head = "# coder.com\napiVersion: v1\nkind: Secret\nmetadata: {name: a}\nstringData:\n";
    let secret = json!({ "apiVersion": "v1", "kind": "Secret", "metadata": { "name": "a" }, "stringData": { "token": VALUE } });
    let folder = Folder::new();
    for content in [
        format!("{head}  token: \"{VALUE}\" x\n"),
        format!("{head}  token: {VALUE}: x\n"),
        format!("{head}  token: *{VALUE}\n"),
        format!("{head}  token: !{VALUE}!x y\n"),
        format!("{head}  token: \"\\{VALUE}\"\n"),
        format!("{head}  token: a\n  token: {VALUE}\n"),
        format!("{head}  {{{VALUE}: a, {VALUE}: b}}\n"),
        secret.clone().with(DELETION, "Retain").to_string(),
        json!({ "kind": "List", "apiVersion": "v1", "items": [secret, provisioner("ci").with(DELETION, "Retain")] }).to_string(),
    ] {
        folder.write("a.yaml", &content);
        for words in ["check a.yaml", "check - -o json", "check - -o github", "plan a.yaml --base /dev/null", "check - --config a.yaml"] {
            let outcome = run(&folder, words, &content);
            assert!(outcome.never_says(&VALUE[1..]).status != 0 || content.starts_with('{'), "{words}: {content}");
        }
    }
}

#[test]
fn no_text_of_a_users_starts_a_line_or_is_left_unquoted_in_a_command() {
    let folder = Folder::new();
    let command = "::error title=x::y${A}";
    let key = provisioner("ci").set("metadata/namespace", command);
    folder.write(
        "a.yaml",
        format!("{key}\n{}", provisioner(command).set("metadata/namespace", "::x").with(DELETION, "Retain")),
    );
    folder.write("::error::a\n::error::b.yaml", "coder.com: [");
    for words in [
        "plan a.yaml --base /dev/null",
        "plan a.yaml --base /dev/null -o markdown",
        "check .",
        "adopt .",
        "check ::error::c\n::error::d",
    ] {
        let outcome = run(&folder, words, "");
        let all = outcome.out + &outcome.err;
        assert!(
            !all.is_empty() && !all.lines().any(|line| line.trim_start().starts_with("::")),
            "{words}:\n{all}"
        );
    }

    let hostile = commit("x;$(id)/kustomization.yaml", "resources: []");
    hostile.gate(&hostile).exits(2).says("`kubectl kustomize 'branch/x;$(id)'`");
    let application = json!({ "apiVersion": "argoproj.io/v1alpha1", "kind": "Application", "metadata": { "name": "x';$(id)" } });
    let hostile = commit("a.yaml", application);
    hostile.gate(&hostile).exits(2).says(r"`argocd app manifests 'x'\'';$(id)'`");
}
