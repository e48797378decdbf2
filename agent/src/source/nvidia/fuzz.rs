//! The sizes read from a MIG slice's name are written in it, and read back the same.

use super::mig::{profile_in, sizes_in};

pub fn mig(input: &[u8]) {
    let name = String::from_utf8_lossy(input);
    let Some((compute, instance)) = profile_in(&name).and_then(sizes_in) else { return };
    assert!(name.contains(&format!("{instance}g")));
    assert!(compute == instance || name.contains(&format!("{compute}c")));
    assert_eq!(sizes_in(&format!("{compute}c.{instance}g.10gb")), Some((compute, instance)));
}
