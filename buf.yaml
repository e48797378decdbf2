version: v2
modules:
  - path: proto
    # Other projects' contracts, of which perstep is only a client.
    excludes: [proto/kubelet, proto/tpu]
  - path: advisor/proto
lint:
  use: [STANDARD]
breaking:
  use: [FILE]
