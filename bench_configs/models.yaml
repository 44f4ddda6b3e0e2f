# The built-in named sizes; `attnbench run --list` shows their shapes.
name: models
sizes: [tiny, small, gpt2, llama3-2k, llama3-4k, llama3-8k, vit]
