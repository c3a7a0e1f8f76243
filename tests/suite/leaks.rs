//! A target that stays although its object said `delete` is a leak, which is not the same as a retained target.

use crate::prelude::*;

#[test]
fn a_namespace_that_is_made_anew_works_on_its_second_night_and_the_audit_names_the_leak() {
    let (mut site, [lax, kept]) = (Site::new(&WORLD, Generation::February, &[]), ["lax", "kept"].map(unique));
    let leaked = site.provision(&provisioner(&lax));
    let retained = site.provision(&provisioner(&kept).with(DELETION, "retain"));
    let left = |id: &str| WORLD.ownership("provisioner-key", id).text("status/left").to_owned();
    for id in [&leaked, &retained] {
        eventually("it has an ownership", || !WORLD.ownership("provisioner-key", id).is_null());
    }
    // Without its control plane, the controller lets the object go and deletes nothing.
    site.team.delete("CoderControlPlane", "coder").ok();
    site.team.annotate(KEY, &kept, DETACH, "true").ok();
    site.team.kubectl(&format!("delete {KEY} --all --wait=false")).ok();
    site.operator.settle();
    eventually("both are released", || {
        (left(&leaked), left(&retained)) == ("Leaked".into(), "Retained".into())
    });

    let audit = || WORLD.cli(&format!("audit -n {} -o json", site.team.namespace));
    eventually("the audit has the leak", || audit().out.contains("\"leaked\""));
    let report = audit().exits(1).json();
    assert_eq!(
        (report["retained"].as_array().unwrap().len(), report["findings"].as_array().unwrap().len()),
        (1, 1)
    );
    assert!(
        report["retained"].to_string().contains(&retained)
            && report["findings"].to_string().contains(&leaked)
    );

    add_control_plane(&site.team, &WORLD.coder);
    site.team.create(&provisioner("taker").set("spec/key/name", kept.as_str())).refused("exists");
    site.team.create(&provisioner("another").set("spec/key/name", lax.as_str())).refused("exists");
    site.team.create(&provisioner(&lax)).ok().says("was left behind by an earlier object of this name");
    site.operator.settle();
    assert!(WORLD.coder.has(recorded_id(&site.team.get(KEY, &lax))) && WORLD.coder.has(&retained));
}
