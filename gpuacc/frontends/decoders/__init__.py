"""Language models that come as weights and a description: GGUF files and safetensors folders."""
