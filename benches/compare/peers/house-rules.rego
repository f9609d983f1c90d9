# The rules of house-rules.yaml, to load beside admission.rego. It leaves out init containers' requests.
package system

requested(container, resource) := units.parse(container.resources.requests[resource]) if {
	container.resources.requests[resource]
} else := units.parse(container.resources.limits[resource])

deny contains "A pod may have 12 CPUs for each GPU." if {
	some pod in pods
	gpus := sum([requested(c, "nvidia.com/gpu") | some c in pod.containers])
	gpus > 0
	sum([requested(c, "cpu") | some c in pod.containers]) > 12 * gpus
}

has_fixed_tag(image) if {
	regex.match(`:[^/]+$`, image)
	not endswith(image, ":latest")
}

deny contains "An image needs a fixed tag." if {
	wants_gpu
	some c in containers
	not has_fixed_tag(c.image)
}

deny contains "NVIDIA_VISIBLE_DEVICES may not be set." if {
	wants_gpu
	pods[_].containers[_].env[_].name == "NVIDIA_VISIBLE_DEVICES"
}
