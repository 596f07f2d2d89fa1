//! What each kernel feature means for the user when it is missing.

use sealpoint_os::kernel::Features;

use super::Check;

pub fn check(has: Features) -> Vec<Check> {
    let mut missing = Vec::new();
    if !has.pidfd {
        missing.push(Check::problem(
            "kernel",
            "There is no pidfd, so Sealpoint can't tell which process calls, or when it ends.",
            "Use Linux 6.5 or later; in a container, allow pidfd_open.",
        ));
    } else if !has.peer_pidfd {
        missing.push(Check::note(
            "kernel",
            "There is no SO_PEERPIDFD, so a caller is known by a number that may be reused.",
            "Use Linux 6.5 or later.",
        ));
    }
    if !has.user_namespaces {
        missing.push(Check::problem(
            "kernel",
            "This user can't use user namespaces, so `sp run --sandbox` won't start.",
            "Check the sysctls user.max_user_namespaces and kernel.unprivileged_userns_clone; \
             under AppArmor, give sp a profile that allows userns.",
        ));
    }
    if !has.memfd_secret {
        missing.push(Check::note(
            "kernel",
            "There is no memfd_secret. Sealpoint works without it, and locks its keys in memory.",
            "To have it, boot Linux 5.14 or later with secretmem.enable=1.",
        ));
    }
    if !has.landlock {
        missing.push(Check::note(
            "kernel",
            "There is no Landlock. Sealpoint works without it; an agent's own sandbox may not.",
            "To have it, boot Linux 5.13 or later with landlock in its lsm= list.",
        ));
    }
    Check::all_or_ok(missing, "kernel", "It has pidfd, user namespaces, memfd_secret and Landlock.")
}

#[cfg(test)]
mod tests {
    use super::super::Verdict::{Note, Problem};
    use super::*;

    #[test]
    fn only_features_that_sealpoint_needs_are_problems() {
        let none = check(Features::default());
        assert!(none.iter().map(|check| check.status).eq([Problem, Problem, Note, Note]));
        assert!(none.iter().all(|check| check.fix.is_some()));
    }
}
