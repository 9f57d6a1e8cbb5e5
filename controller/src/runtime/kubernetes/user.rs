//! Whom a sandbox's containers and its calls run as.
//!
//! Under `dev` the guest is root and switches to each call's user. Its default user may then be a
//! name, or the image's USER, which only a container of that image can tell.

use std::path::Path;

use sandgate_proto::Failure;
use serde_json::{Value, json};

use super::{
    containers::hardened,
    pod::refuse,
    settings::{Settings, User},
};
use crate::{
    runtime::{CreatePlan, GUEST_DIR, GUEST_PATH},
    spec::Spec,
};

const ROOT: User = User { uid: 0, gid: Some(0) };

/// The user of the guest's container. None for the image's.
pub fn of_container(spec: &Spec, settings: &Settings) -> Result<Option<User>, Failure> {
    if spec.profile.is_dev() {
        return Ok(Some(ROOT));
    }
    let requested = spec.user.as_deref().map(User::parse).transpose();
    Ok(requested.map_err(|problem| refuse("user", &problem))?.or(settings.template.user))
}

/// The user of a call that names none, if that is known here by its number.
pub fn of_calls(spec: &Spec, settings: &Settings) -> Option<User> {
    spec.user.as_deref().map_or(settings.template.user, |user| User::parse(user).ok())
}

/// Tells a guest that switches users which one is the default.
pub fn set_default(plan: &mut CreatePlan, settings: &Settings) {
    let CreatePlan { spec, record, guest, .. } = plan;
    if !guest.switch_users {
        return;
    }
    let of_template = settings.template.user.map(|User { uid, gid }| match gid {
        Some(gid) => format!("{uid}:{gid}"),
        None => uid.to_string(),
    });
    match spec.user.clone().or(of_template) {
        Some(user) => guest.default_user = user,
        None => guest.default_user_file = format!("{GUEST_DIR}/user-{}", record.id),
    }
    let passwd = Path::new("/etc/passwd");
    guest.prepare_default_user = !spec.volumes.iter().any(|each| passwd.starts_with(&each.target));
}

/// The init container that writes the image's USER where the guest reads it, if one is needed.
pub fn reporter(plan: &CreatePlan, name: &str, resources: &Value) -> Option<Value> {
    let file = Some(&plan.guest.default_user_file).filter(|file| !file.is_empty())?;
    Some(json!({
        "name": name,
        "image": plan.spec.image,
        "imagePullPolicy": "IfNotPresent",
        "command": [GUEST_PATH, "pod-user", file],
        "workingDir": "/",
        "resources": resources,
        "securityContext": hardened(None),
        "volumeMounts": [{"name": "guest", "mountPath": GUEST_DIR}],
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }))
}

/// Under `dev`, has the container that seeds the working directory keep the files' owners, and
/// give the directory to the default user.
pub fn seed_for_default(plan: &CreatePlan, seeder: &mut Value) {
    let guest = &plan.guest;
    if let Some(command) = seeder["command"].as_array_mut().filter(|_| guest.switch_users) {
        let owner = [guest.default_user_file.as_str(), &guest.default_user].concat();
        command.push(json!(owner.replace('$', "$$")));
        seeder["securityContext"]["capabilities"]["add"] =
            json!(["CHOWN", "DAC_OVERRIDE", "FOWNER"]);
    }
}
