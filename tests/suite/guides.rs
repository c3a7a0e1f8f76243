//! The guides' commands, as the docs give them.

use crate::prelude::*;
use crate::support::coder::WEBHOOK_TOKEN;
use crate::support::guide::Reader;

#[test]
fn five_commands_protect_thirty_keys_in_four_namespaces() {
    let world = &World::prepare(json!({}));
    install_operator_crds(world);
    let mut sites = ["team-a", "team-b", "team-c", "team-d"].map(|name| {
        world.admin.create(&namespace(name, &[])).ok();
        Site::at(world.admin.within(name), &world.coder, Generation::Today)
    });
    for n in 0..30 {
        sites[n % 4].team.create(&provisioner(&format!("key-{n}"))).ok();
    }
    sites.iter_mut().for_each(|site| site.operator.settle());
    let (before, reader) = (coder_items(&world.coder), Reader::new(world));
    reader.folder.write("token", format!("{WEBHOOK_TOKEN}\n"));

    let mut commands = 0;
    reader.follow("protect", |command| {
        commands += 1;
        if command.starts_with("helm install") {
            world.run_installed_release();
        }
        if commands == 5 {
            world.mount_volumes();

            eventually("the Lease is renewed", || {
                !world.admin.get("Lease", NAME)["spec"]["renewTime"].is_null()
            });
            for n in 0..30 {
                let (team, name) = (&sites[n % 4].team, format!("key-{n}"));
                assert_eq!(team.get(KEY, &name).annotation(DELETION), "retain");
                team.annotate(KEY, &name, DELETION, "delete").refused("locked");
            }
        }
    });

    assert!(commands >= 5);
    sites[0].team.kubectl("delete coderprovisioners --all").ok();
    sites.iter_mut().for_each(|site| site.operator.settle());
    assert_eq!(coder_items(&world.coder), before);
}
