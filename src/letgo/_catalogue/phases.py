"""Parts of the paths of libraries' files, by what a loop in them does."""

# Each turn of the loop brings another weight to the device.
LOADING_FILES = (
    "/accelerate/big_modeling.py",
    "/accelerate/utils/modeling.py",
    "/diffusers/models/model_loading_utils.py",
    "/safetensors/",
    "/torch/distributed/checkpoint/",
    "/torch/distributed/fsdp/_fully_shard/_fsdp_init.py",
    "/torch/distributed/fsdp/_init_utils.py",
    "/torch/distributed/fsdp/wrap.py",
    "/torch/nn/init.py",
    "/torch/serialization.py",
    "/transformers/core_model_loading.py",
    "/transformers/modeling_utils.py",
    "/transformers/quantizers/",
    "/vllm/model_executor/model_loader/",
)

# Each turn of the loop is another token of one request.
GENERATING_FILES = ("/transformers/generation/", "/torchtune/generation/", "/litgpt/generate/")
