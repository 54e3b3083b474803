"""Turning a STEP file by a new assembly, which places its products. Their geometry keeps every digit."""

import numpy as np

from ._in_place import CannotTurn, splice
from ._step_assembly import Assembly
from ._step_file import REFERENCE, NewEntities, StepFile, reals

_LOST = 2**31 - 1  # From here up, a number is an exporter's -1.


def turn_step(content: bytes, rotation: np.ndarray) -> bytes:
    file = StepFile(content)
    assembly = Assembly(file)
    products = {assembly.space(product): product for product in assembly.shapes}
    filled = {*assembly.bodies, *assembly.children, *assembly.documents}
    roots = [root for root in assembly.roots if root in filled]
    if not products.keys() >= set(roots):
        raise CannotTurn("it has shapes that are no products, so no assembly can place them")
    shapes = {products[root]: assembly.shapes[products[root]] for root in roots}

    # A broken reference must not come to mean a new entity.
    new = NewEntities(1 + max(number for number in map(int, REFERENCE.findall(file.text)) if number < _LOST))
    target = _axes(new, rotation)
    start, end = file.spans[file.arguments(next(iter(shapes.values())), "REPRESENTATION")[2]]
    outer = new.add(f"SHAPE_REPRESENTATION('turned',({target}),{new.add(file.text[start:end])})")
    parent = new.product("turned", outer)
    edits = []
    for index, (product, shape) in enumerate(shapes.items(), 1):
        origin = _axes(new, np.eye(3))
        items = file.first_list(shape)
        comma = "," if file.arguments(shape, "REPRESENTATION")[1] else ""
        edits.append(((items, items), f"{origin}{comma}".encode()))
        usage = new.add(f"NEXT_ASSEMBLY_USAGE_OCCURRENCE('turned-{index}','','',{parent},#{product},$)")
        move = new.add(f"ITEM_DEFINED_TRANSFORMATION('','',{origin},{target})")
        link = new.add(
            f"(REPRESENTATION_RELATIONSHIP('','',#{shape},{outer})"
            f"REPRESENTATION_RELATIONSHIP_WITH_TRANSFORMATION({move})SHAPE_REPRESENTATION_RELATIONSHIP())"
        )
        placed = new.add(f"PRODUCT_DEFINITION_SHAPE('','',{usage})")
        new.add(f"CONTEXT_DEPENDENT_SHAPE_REPRESENTATION({link},{placed})")

    newline = "\r\n" if b"\r\n" in content else "\n"
    edits.append(((file.end, file.end), newline.join(["", *new.lines]).encode("latin-1")))
    return splice(content, edits)


def _axes(new: NewEntities, rotation: np.ndarray) -> str:
    origin = new.add("CARTESIAN_POINT('',(0.,0.,0.))")
    z = new.add(f"DIRECTION('',({reals(rotation[:, 2])}))")
    x = new.add(f"DIRECTION('',({reals(rotation[:, 0])}))")
    return new.add(f"AXIS2_PLACEMENT_3D('',{origin},{z},{x})")
