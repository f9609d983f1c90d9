- name: a foreign registry
  policy: &acme {allowedImageRegistries: [ghcr.io/acme, nvcr.io/nvidia/]}
  object: {image: "rayproject/ray:2.52.0"}
  findings: [Deny disallowed_image_registry]
  says: ['"rayproject/ray:2.52.0" comes from docker.io/rayproject.', Use an image under ghcr.io/acme or nvcr.io/nvidia.]

- name: an entry matches whole segments
  policy: *acme
  object: {image: ghcr.io/acme-evil/x}
  findings: [Deny disallowed_image_registry]

- name: also when it ends in a slash
  policy: *acme
  object: {image: nvcr.io/nvidia-labs/x}
  findings: [Deny disallowed_image_registry]

- name: Docker Hub is implied
  policy: {allowedImageRegistries: [docker.io, ghcr.io/acme]}
  object: {image: ubuntu, pod: {initContainers: [{name: i, image: "rayproject/ray:2.52.0"}]}}

- name: a refusal gives the resolved name
  policy: *acme
  object: {image: ubuntu}
  findings: [Deny disallowed_image_registry]
  says: [docker.io/library/ubuntu]

- name: Docker Hub's other name
  policy: {allowedImageRegistries: [docker.io/library, ghcr.io/acme]}
  object: {image: "index.docker.io/library/python:3.12"}

- name: a capital letter makes a host
  policy: {allowedImageRegistries: [docker.io, ghcr.io/acme]}
  object: {image: Foo/bar}
  findings: [Deny disallowed_image_registry]

- name: init containers count
  policy: *acme
  object: {pod: {initContainers: [{name: fetch, image: quay.io/x/y}]}}
  findings: [Deny disallowed_image_registry]
  says: ["initContainers[0].image"]

- name: image volumes count
  policy: *acme
  object: {pod: {volumes: [{name: model, image: {reference: quay.io/x/weights}}]}}
  findings: [Deny disallowed_image_registry]
  says: ["volumes[0].image.reference"]

- name: so do the images that KubeRay pulls outside the worker templates
  kinds: [RayJob]
  policy: *acme
  object:
    spec:
      submitterPodTemplate: {spec: {containers: [{name: s, image: a.example/x}]}}
      rayClusterSpec:
        autoscalerOptions: {image: b.example/x}
        historyServerOptions: {collectorOptions: {image: c.example/x}}
  findings: [Deny disallowed_image_registry, Deny disallowed_image_registry, Deny disallowed_image_registry]

- name: one mistake in three containers is one finding
  policy: *acme
  object: {image: quay.io/x/a, pod: {initContainers: [{name: b, image: quay.io/x/b}, {name: c, image: quay.io/x/c}]}}
  findings: [Deny disallowed_image_registry]
  says: [The same is true in 2 more places.]

- name: what is no image is refused
  policy: *acme
  object: {image: "ghcr.io/acme/../evil/x"}
  findings: [Deny invalid_image]

- name: a digest may be required
  policy: {requireImageDigest: true}
  findings: [Deny missing_image_digest]

- name: and given
  kinds: [Job]
  policy: {requireImageDigest: true}
  object: {image: "ghcr.io/acme/x:1@sha256:0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"}
