"""Built-in data about accelerators, GPUs, build images and runtime libraries, validated on load."""
