"""A contract for import-linter: a package is imported only through its ``__init__`` or its ``_internal``."""

from importlinter import Contract, ContractCheck, output


class FrontDoors(Contract):
    def check(self, graph, verbose):
        (root,) = self.session_options["root_packages"]
        breaches = [
            (importer, imported)
            for importer in sorted(graph.find_descendants(root))
            for imported in sorted(graph.find_modules_directly_imported_by(importer))
            if not f"{importer}.".startswith(f"{imported.rpartition('.')[0]}.") and imported.startswith(f"{root}.")
            if not imported.endswith("._internal")
        ]
        return ContractCheck(kept=not breaches, metadata={"breaches": breaches})

    def render_broken_contract(self, check):
        for importer, imported in check.metadata["breaches"]:
            output.print_error(f"{importer} imports {imported}. Import the name from {imported.rpartition('.')[0]}.")
