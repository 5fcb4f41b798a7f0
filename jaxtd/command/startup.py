"""The global settings of JAX that the command chooses, and the library never does."""

import os


def start_jax() -> None:
    """Turn on float64, and keep compiled code on disk unless the user has arranged that."""
    import jax
    import platformdirs

    jax.config.update("jax_enable_x64", True)
    if jax.config.values["jax_compilation_cache_dir"] is None:
        folder = platformdirs.user_cache_path("jaxtd", appauthor=False) / "compiled"
        jax.config.update("jax_compilation_cache_dir", str(folder))
        # JAX skips whatever compiles in under a second, which here is most of the wait.
        if "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS" not in os.environ:
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def join_processes(coordinator: str, count: int, index: int) -> None:
    """Start `jax.distributed`, listening at `coordinator` alone and not on every interface."""
    import jax

    jax.distributed.initialize(
        coordinator,
        count,
        index,
        cluster_detection_method="deactivate",
        coordinator_bind_address=os.environ.get("JAX_COORDINATOR_BIND_ADDRESS", coordinator),
    )
