"""diffusers' Stable Diffusion pipeline, from embeddings to pictures."""

import torch
from diffusers import AutoencoderKL, DDIMScheduler, StableDiffusionPipeline, UNet2DConditionModel
from sizes import DEVICE, ON_GPU, batch

unet_widths, vae_widths = ((320, 640, 1280, 1280), (128, 256, 512, 512)) if ON_GPU else ((32, 32, 64, 64), (32,) * 4)
side, dtype = (512, torch.float16) if ON_GPU else (128, torch.float32)
torch.set_default_dtype(dtype)
with torch.device(DEVICE):
    unet = UNet2DConditionModel(sample_size=64, block_out_channels=unet_widths, cross_attention_dim=768)
    blocks = {"down_block_types": ("DownEncoderBlock2D",) * 4, "up_block_types": ("UpDecoderBlock2D",) * 4}
    vae = AutoencoderKL(**blocks, block_out_channels=vae_widths, layers_per_block=2)
torch.set_default_dtype(torch.float32)
scheduler = DDIMScheduler(steps_offset=1, clip_sample=False)
pipeline = StableDiffusionPipeline(vae, None, None, unet, scheduler, None, None, requires_safety_checker=False)
pipeline.set_progress_bar_config(disable=True)
for _ in range(2):
    prompt = torch.randn(batch(4 if ON_GPU else 2), 77, 768, device=DEVICE, dtype=dtype)
    options = {"height": side, "width": side, "num_inference_steps": 3, "output_type": "np"}
    images = pipeline(prompt_embeds=prompt, negative_prompt_embeds=torch.zeros_like(prompt), **options).images
