import _platform_hook  # noqa: F401  (pytest has imported the standard `platform` by now)
