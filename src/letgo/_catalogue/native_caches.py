"""Bounded caches of native objects, by the library that allocates and the framework that calls it."""

NATIVE_CACHES = {
    ("cuFFT", "torch"): (
        "torch keeps a cuFFT plan for each shape, up to `torch.backends.cuda.cufft_plan_cache.max_size` "
        "(4,096 by default)."
    ),
}
