"""The bundled configs, which are installed as `yolojax.presets`."""
