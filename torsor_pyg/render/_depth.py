# Until every import has moved:
# isort: off
back_project = __import__("importlib").import_module("torsor_pyg._multiview._depth").back_project  # fmt: skip
# End of aliases.
