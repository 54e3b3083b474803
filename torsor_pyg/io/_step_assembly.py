"""Which bodies a STEP file has, and where its assemblies place them, in float64 and in millimetres.

cascadio would place them in float32, and would leave out in silence the parts that lie in other files.
"""

from collections import defaultdict
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from ._step_file import StepFile, damaged

STEP_SUFFIXES = (".step", ".stp")
FACE = r"ADVANCED_FACE|FACE_SURFACE|(COMPLEX_)?TRIANGULATED_(FACE|SURFACE_SET)"
BOUNDED_SURFACE = r".*(BOUNDED|TRIMMED|SPLINE|BEZIER|UNIFORM|COMPOSITE)_SURFACE.*"
_BODY = r".*(_BREP|_SOLID|_SURFACE_MODEL)|BREP_WITH_VOIDS|SOLID_REPLICA|TESSELLATED_SHELL|.*TRIANGULATED_SURFACE_SET"
_PRODUCT = r"PRODUCT_DEFINITION(_WITH_ASSOCIATED_DOCUMENTS)?"
_USAGE = "NEXT_ASSEMBLY_USAGE_OCCURRENCE"
_TRANSFORMED = "REPRESENTATION_RELATIONSHIP_WITH_TRANSFORMATION"
_PREFIXES = {".KILO.": 1e6, None: 1e3, ".DECI.": 1e2, ".CENTI.": 10, ".MILLI.": 1, ".MICRO.": 1e-3, ".NANO.": 1e-6}


class Body(NamedTuple):
    """A solid or a surface model, and the context that gives its units."""

    item: int
    context: int


class Assembly:
    """A file's *spaces*. One is a product with the representations that share its coordinates, and has a number.

    Attributes:
        shapes: The first representation of each product.
        bodies: Those of each space.
        children: The spaces that each one places, with their matrices ``[4, 4]``.
        documents: For a space that has neither, the names of the files that stand for it.
        roots: The spaces that no other places.
    """

    def __init__(self, file: StepFile) -> None:
        self._file = file
        self._spaces = DisjointSet()
        self._representations: dict[int, None] = {}
        self.shapes: dict[int, int] = {}
        self.bodies: dict[int, list[Body]] = defaultdict(list)
        self.children: dict[int, list[tuple[int, np.ndarray]]] = defaultdict(list)
        self.documents: dict[int, list[str]] = defaultdict(list)

        self._join_products()
        placements = self._join_relatives()
        usages = [file.arguments(usage, "PRODUCT_DEFINITION_RELATIONSHIP")[3:5] for usage in file.all(_USAGE)]
        pairs = [(self.space(parent), self.space(child)) for parent, child in usages]
        self._place(placements, pairs)
        self._find_bodies()
        self._find_documents({*map(self.space, self.shapes), *(child for _, child in pairs)})

        placed = {child for children in self.children.values() for child, _ in children}
        spaces = dict.fromkeys(map(self.space, file.all(_PRODUCT))) or dict.fromkeys([*self.bodies, *self.children])
        self.roots = [space for space in spaces if space not in placed]

    def space(self, number: int) -> int:
        """That of a product or a representation."""
        self._spaces.add(number)
        return self._spaces[number]

    def _join(self, first: int, representation: int) -> None:
        self._spaces.merge(self.space(first), self.space(representation))
        self._representations[representation] = None

    def _items(self, representation: int) -> list[int]:
        return self._file.arguments(representation, "REPRESENTATION")[1] if representation in self._file.bare else []

    def _join_products(self) -> None:
        """Of the shapes of a product's aspects, only whole bodies count, and of an occurrence's only its placement."""
        file = self._file
        for link in file.all("SHAPE_DEFINITION_REPRESENTATION"):
            definition, shape = file.arguments(link, "PROPERTY_DEFINITION_REPRESENTATION")
            owner = self._described(definition)
            if file.is_a(owner, _PRODUCT) and file.is_a(definition, "PRODUCT_DEFINITION_SHAPE"):
                self.shapes.setdefault(owner, shape)
                self._join(owner, shape)
            elif file.is_a(owner, _USAGE) and any(file.is_a(item, "MAPPED_ITEM") for item in self._items(shape)):
                self._join(file.arguments(owner, "PRODUCT_DEFINITION_RELATIONSHIP")[3], shape)
            elif file.is_a(owner, "SHAPE_ASPECT") and any(map(self._is_body, self._items(shape))):
                whole = self._described(file.arguments(owner, "SHAPE_ASPECT")[2])
                if file.is_a(whole, _PRODUCT):
                    self._join(whole, shape)
        if not file.all(_PRODUCT):
            self._representations |= dict.fromkeys(file.all(".*SHAPE_REPRESENTATION"))

    def _described(self, definition: int) -> int:
        is_known = self._file.is_a(definition, "PRODUCT_DEFINITION_SHAPE|PROPERTY_DEFINITION")
        return self._file.arguments(definition, "PROPERTY_DEFINITION")[2] if is_known else -1

    def _join_relatives(self) -> list[int]:
        """Give back the relationships that place one representation in another, and so do not join them."""
        file = self._file
        placements = {file.arguments(link)[0] for link in file.all("CONTEXT_DEPENDENT_SHAPE_REPRESENTATION")}
        for link in file.all("SHAPE_REPRESENTATION_RELATIONSHIP"):
            first, second = file.arguments(link, "REPRESENTATION_RELATIONSHIP")[2:4]
            self._representations |= dict.fromkeys([first, second])
            if file.is_a(link, _TRANSFORMED):
                placements.add(link)
            elif link not in placements and first in file.bare and second in file.bare:
                self._join(first, second)
        self._representations |= dict.fromkeys(file.arguments(each)[1] for each in file.all("REPRESENTATION_MAP"))
        return sorted(placements)

    def _place(self, placements: list[int], usages: list[tuple[int, int]]) -> None:
        """By relationships or, where a part has none, by mapped items or else as it lies."""
        known = set(usages)
        related = set()
        for link in placements:
            first, second = self._file.arguments(link, "REPRESENTATION_RELATIONSHIP")[2:4]
            matrix = self._transformation(link, first, second)
            child, parent = self.space(first), self.space(second)
            if (child, parent) in known:  # SolidWorks names the assembly first.
                child, parent, matrix = parent, child, np.linalg.inv(matrix)
            self.children[parent].append((child, matrix))
            related.add((parent, child))

        mapped = set()
        for (parent, item), shape in self._held("MAPPED_ITEM").items():
            source, target = self._file.arguments(item, "MAPPED_ITEM")[-2:]
            origin, inner = self._file.arguments(source)
            if (parent, self.space(inner)) not in related:
                matrix = self._frame(target, shape) @ np.linalg.inv(self._frame(origin, inner))
                self.children[parent].append((self.space(inner), matrix))
                mapped.add((parent, self.space(inner)))

        for parent, child in sorted(known - related - mapped):
            if parent != child:
                self.children[parent].append((child, np.eye(4)))

    def _held(self, pattern: str) -> dict[tuple[int, int], int]:
        """For each space and each of its items of such a type, the representation that holds it."""
        return {
            (self.space(shape), item): shape
            for shape in self._representations
            for item in self._items(shape)
            if self._file.is_a(item, pattern)
        }

    def _transformation(self, link: int, first: int, second: int) -> np.ndarray:
        """From a relationship's first representation to its second."""
        file = self._file
        if not file.is_a(link, _TRANSFORMED):
            return np.eye(4)
        operator = file.arguments(link, _TRANSFORMED)[-1]
        if not file.is_a(operator, "ITEM_DEFINED_TRANSFORMATION"):
            return self._frame(operator, second)
        origin, target = file.arguments(operator)[2:4]
        if {origin, target}.intersection(self._items(first)) == {target} and origin in self._items(second):
            origin, target = target, origin
        return self._frame(target, second) @ np.linalg.inv(self._frame(origin, first))

    def _frame(self, number: int, shape: int) -> np.ndarray:
        """The matrix of a placement or of a transformation operator, which is in that representation's units."""
        file = self._file
        if file.is_a(number, "CARTESIAN_TRANSFORMATION_OPERATOR_3D"):
            first, second, origin, scale, third = file.arguments(number)[-5:]
        else:
            _, origin, third, first = file.arguments(number)
            second = scale = None

        def vector(reference: int | None, default: list[float]) -> np.ndarray:
            return np.array(default if reference is None else file.arguments(reference)[1], np.float64)

        z = vector(third, [0, 0, 1])
        z /= np.linalg.norm(z)
        x = vector(first, [1, 0, 0])
        if np.linalg.norm(np.cross(z, x)) <= 1e-12 * np.linalg.norm(x):
            x = np.eye(3)[abs(z).argmin()]
        x -= (x @ z) * z
        x /= np.linalg.norm(x)
        y = np.cross(z, x)
        if y @ vector(second, [0, 0, 0]) < 0:  # An operator may mirror.
            y = -y
        matrix = np.eye(4)
        matrix[:3, :3] = (scale or 1) * np.column_stack([x, y, z])
        matrix[:3, 3] = vector(origin, [0, 0, 0]) * millimetres(file, file.arguments(shape, "REPRESENTATION")[2])
        return matrix

    def _is_body(self, item: int) -> bool:
        file = self._file
        if file.is_a(item, "GEOMETRIC_SET"):
            return any(file.is_a(each, BOUNDED_SURFACE) for each in file.arguments(item, "GEOMETRIC_SET")[-1])
        return file.is_a(item, _BODY)

    def _find_bodies(self) -> None:
        """Loose faces and ready triangles beside exact bodies only show those once more."""
        file = self._file
        spare = defaultdict(list)
        for (space, item), shape in self._held(f"{_BODY}|{FACE}|GEOMETRIC_SET").items():
            body = Body(item, file.arguments(shape, "REPRESENTATION")[2])
            if file.is_a(item, f"{FACE}|TESSELLATED.*"):
                spare[space].append(body)
            elif self._is_body(item):
                self.bodies[space].append(body)
        for space, bodies in spare.items():
            self.bodies.setdefault(space, bodies)

    def _find_documents(self, parts: set[int]) -> None:
        """Only ``parts`` count. A document may be a product too, which has files but no place."""
        names = _file_names(self._file)
        for owner, document in self._ties() if names else []:
            space = self.space(owner)
            if document in names and space in parts and space not in self.bodies and space not in self.children:
                self.documents[space].append(names[document])

    def _ties(self) -> Iterator[tuple[int, int]]:
        """Each product or shape, with each of its documents."""
        file = self._file
        managed: dict[int | None, list[int]] = defaultdict(list)
        for holder in file.all("PRODUCT_DEFINITION_WITH_ASSOCIATED_DOCUMENTS"):
            *_, formation, _, documents = file.arguments(holder)
            managed[holder] += documents
            managed[formation] += documents
            yield from product([holder], documents)
        equivalents = dict(file.arguments(link)[2:4] for link in file.all("DOCUMENT_PRODUCT_EQUIVALENCE"))
        for link in file.all("APPLIED_DOCUMENT_REFERENCE|CC_DESIGN_SPECIFICATION_REFERENCE"):
            document, _, owners = file.arguments(link)
            yield from product(owners, [document, *managed[equivalents.get(document)]])
        for link in file.all("PROPERTY_DEFINITION_REPRESENTATION"):
            definition, shape = file.arguments(link, "PROPERTY_DEFINITION_REPRESENTATION")
            yield shape, self._described(definition)

    def check_placed(self, bodies: list[Body]) -> None:
        """No shape's solid may be left out. Exporters leave stray shells, which count only if a reference is broken."""
        file = self._file
        aids = file.all("CONSTRUCTIVE_GEOMETRY_REPRESENTATION")
        placed = set(file.closure([body.item for body in bodies] + aids))
        needed = (each for shape in self._representations for each in [shape, *self._items(shape)])
        is_broken = not all(each in file.bare for each in needed)
        lost = set(file.all("(CLOSED|OPEN)_SHELL" if is_broken else "CLOSED_SHELL")) - placed
        if lost and not is_broken:
            lost.intersection_update(file.closure(file.all(".*SHAPE_REPRESENTATION")))
        if lost:
            raise damaged(f"the shell #{min(lost)} belongs to no product")


def _file_names(file: StepFile) -> dict[int, str]:
    """The name of each document that is a file."""
    names = {each: file.strings(each)[0] for each in file.all("DOCUMENT_FILE")}
    for link in file.all("APPLIED_EXTERNAL_IDENTIFICATION_ASSIGNMENT"):
        if name := file.strings(link)[0].strip():
            names |= {each: name for each in file.arguments(link)[-1] if each in names}
    for each in file.all("DOCUMENT"):  # AP203 has no files.
        if found := [name for name in file.strings(each) if name.lower().endswith(STEP_SUFFIXES)]:
            names[each] = found[0]
    return names


def millimetres(file: StepFile, context: int) -> float:
    """A context's unit of length. If it states none, that is the millimetre."""
    kind = "GLOBAL_UNIT_ASSIGNED_CONTEXT"
    units = file.arguments(context, kind)[-1] if file.is_a(context, kind) else []
    return next((_length(file, unit) for unit in units if file.is_a(unit, "LENGTH_UNIT")), 1.0)


def _length(file: StepFile, unit: int) -> float:
    if not file.is_a(unit, "CONVERSION_BASED_UNIT"):
        return _PREFIXES[file.arguments(unit, "SI_UNIT")[-2]]
    value, base = file.arguments(file.arguments(unit, "CONVERSION_BASED_UNIT")[-1], "MEASURE_WITH_UNIT")
    return np.ravel(value)[0] * _length(file, base)
