"""For tests that load and edit plug-ins in the test process."""

from methods.core.method import COMPONENT_REGISTRY
from platform.models.backbones import BACKBONE_REGISTRY
from platform.planning import plugins
from platform.provenance.snapshot import unload_local_modules


def unload_plugins():
    for name in plugins.PLUGIN_PATH_BY_NAME:
        COMPONENT_REGISTRY.pop(name, None)
        BACKBONE_REGISTRY.pop(name, None)
    plugins.PLUGIN_PATH_BY_NAME.clear()
    plugins.LOADED_PLUGINS.clear()
    unload_local_modules()


def replace_text(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new))
