//! Any two pages of metrics give only possible readings.

use perstep_proto::v1::{Device, DeviceKind};

use super::{Arrival, Node, Reader, dcgm, gke, vllm};
use crate::fuzz::{assert_possible, pieces};
use crate::prometheus::Sample;

pub fn page(input: &[u8]) {
    let root = tempfile::tempdir().unwrap();
    let gpu = Device { id: "GPU-a".into(), kind: DeviceKind::Gpu.into(), ..Device::default() };
    let node = Node { devices: vec![gpu], ..Node::default() };
    let mut readers: [Box<dyn Reader>; 3] = [
        Box::new(dcgm::Dcgm::default()),
        Box::new(gke::Gke::default()),
        Box::new(vllm::Vllm::new(root.path().into(), true)),
    ];
    for (now_ms, page) in [5_000, 10_000].into_iter().zip(pieces::<2>(input)) {
        let page = String::from_utf8_lossy(page);
        let samples = Vec::from_iter(page.lines().filter_map(|line| {
            let sample = Sample::parse(line).ok()??;
            // Lines are sifted by this before they are parsed.
            assert_eq!(Sample::name_in(line), sample.name);
            Some(sample)
        }));
        for reader in &mut readers {
            let at = Arrival { now_ms, peer: ([127, 0, 0, 1], 0).into() };
            reader.read(&samples, at, &node).rows.iter().for_each(assert_possible);
        }
    }
}
