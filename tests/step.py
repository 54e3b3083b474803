"""STEP files, written entity by entity."""

import numpy as np

TETRAHEDRON = np.array([[0, 0, 0], [30, 0, 0], [0, 20, 0], [0, 0, 10]], float)
FACES = [(0, 2, 1), (0, 1, 3), (0, 3, 2), (1, 2, 3)]
_HEADER = "FILE_DESCRIPTION((''),'2;1');\nFILE_NAME('','',(''),(''),'','','');\nFILE_SCHEMA(('AUTOMOTIVE_DESIGN'));"


class Step:
    """A file in the making. Its methods add entities, and give references to them."""

    def __init__(self):
        self.lines = []

    def add(self, entity):
        self.lines.append(f"#{len(self.lines) + 1}={entity};")
        return f"#{len(self.lines)}"

    def text(self):
        return "\n".join(
            ["ISO-10303-21;", "HEADER;", _HEADER, "ENDSEC;", "DATA;", *self.lines, "ENDSEC;", "END-ISO-10303-21;\n"]
        )

    def triple(self, kind, values):
        return self.add(f"{kind}('',({','.join(f'{value:.14E}' for value in values)}))")

    def axes(self, origin=(0, 0, 0), z=(0, 0, 1), x=(1, 0, 0)):
        parts = self.triple("CARTESIAN_POINT", origin), self.triple("DIRECTION", z), self.triple("DIRECTION", x)
        return self.add(f"AXIS2_PLACEMENT_3D('',{','.join(parts)})")

    def shell(self, corners=TETRAHEDRON, kind="CLOSED_SHELL"):
        points = [self.triple("CARTESIAN_POINT", corner) for corner in corners]
        made = []
        for a, b, c in FACES:
            along = corners[b] - corners[a]
            plane = self.add(f"PLANE('',{self.axes(corners[a], np.cross(along, corners[c] - corners[a]), along)})")
            loop = self.add(f"POLY_LOOP('',({points[a]},{points[b]},{points[c]}))")
            bound = self.add(f"FACE_OUTER_BOUND('',{loop},.T.)")
            made.append(self.add(f"FACE_SURFACE('',({bound}),{plane},.T.)"))
        return self.add(f"{kind}('',({','.join(made)}))")

    def tetrahedron(self, corners=TETRAHEDRON):
        return self.add(f"FACETED_BREP('',{self.shell(corners)})")

    def countersunk(self, origin, z, x):
        """A ring 4 thick and of radii 6 and 2, whose hole widens at 45° to 4.13."""
        origin, z, x = (np.array(each, float) for each in (origin, z, x))
        profile = [(6, 0), (6, -4), (2, -4), (2, -2.13), (4.13, 0)]
        corners = [origin - radius * x + height * z for radius, height in profile]
        points = [self.triple("CARTESIAN_POINT", corner) for corner in corners]
        vertices = [self.add(f"VERTEX_POINT('',{point})") for point in points]
        rims = []
        for (radius, height), vertex in zip(profile, vertices, strict=True):
            circle = self.add(f"CIRCLE('',{self.axes(origin + height * z, z, x)},{radius:f})")
            rims.append(self.add(f"EDGE_CURVE('',{vertex},{vertex},{circle},.T.)"))

        def bound(*edges):
            oriented = [self.add(f"ORIENTED_EDGE('',*,*,{edge},.{sense}.)") for edge, sense in edges]
            loop = self.add(f"EDGE_LOOP('',({','.join(oriented)}))")
            return self.add(f"FACE_BOUND('',{loop},.T.)")

        def seam(low, high):
            along = corners[high] - corners[low]
            vector = self.add(f"VECTOR('',{self.triple('DIRECTION', along / np.linalg.norm(along))},1.)")
            line = self.add(f"LINE('',{points[low]},{vector})")
            return self.add(f"EDGE_CURVE('',{vertices[low]},{vertices[high]},{line},.T.)")

        def wall(low, high, surface, sense):
            edge = seam(low, high)
            other = "F" if sense == "T" else "T"
            loop = bound((rims[low], sense), (edge, "T"), (rims[high], other), (edge, "F"))
            return self.add(f"ADVANCED_FACE('',({loop}),{self.add(surface)},.{sense}.)")

        def ring(outer, inner, sense):
            plane = self.add(f"PLANE('',{self.axes(origin + profile[outer][1] * z, z, x)})")
            bounds = bound((rims[outer], sense)), bound((rims[inner], "F" if sense == "T" else "T"))
            return self.add(f"ADVANCED_FACE('',({','.join(bounds)}),{plane},.{sense}.)")

        axes = self.axes(origin, z, x)
        faces = [
            wall(1, 0, f"CYLINDRICAL_SURFACE('',{axes},6.)", "T"),
            wall(2, 3, f"CYLINDRICAL_SURFACE('',{axes},2.)", "F"),
            wall(3, 4, f"CONICAL_SURFACE('',{axes},4.13,0.785398163397449)", "F"),
            ring(0, 4, "T"),
            ring(1, 2, "F"),
        ]
        shell = self.add(f"CLOSED_SHELL('',({','.join(faces)}))")
        return self.add(f"MANIFOLD_SOLID_BREP('',{shell})")

    def shape(self, *items, unit=".MILLI."):
        """In metres with that prefix, or in inches."""
        length = self.add(f"(LENGTH_UNIT()NAMED_UNIT(*)SI_UNIT({'.MILLI.' if unit == 'inch' else unit},.METRE.))")
        if unit == "inch":
            measure = self.add(f"LENGTH_MEASURE_WITH_UNIT(LENGTH_MEASURE(25.4),{length})")
            exponents = self.add("DIMENSIONAL_EXPONENTS(1.,0.,0.,0.,0.,0.,0.)")
            length = self.add(f"(CONVERSION_BASED_UNIT('INCH',{measure})LENGTH_UNIT()NAMED_UNIT({exponents}))")
        angle = self.add("(NAMED_UNIT(*)PLANE_ANGLE_UNIT()SI_UNIT($,.RADIAN.))")
        space = self.add(
            f"(GEOMETRIC_REPRESENTATION_CONTEXT(3)GLOBAL_UNIT_ASSIGNED_CONTEXT(({length},{angle}))"
            "REPRESENTATION_CONTEXT('',''))"
        )
        return self.add(f"SHAPE_REPRESENTATION('',({','.join(items)}),{space})")

    def product(self, shape):
        application = self.add("APPLICATION_CONTEXT('')")
        context = self.add(f"PRODUCT_CONTEXT('',{application},'mechanical')")
        product = self.add(f"PRODUCT('part','part','',({context}))")
        formation = self.add(f"PRODUCT_DEFINITION_FORMATION('','',{product})")
        stage = self.add(f"PRODUCT_DEFINITION_CONTEXT('part definition',{application},'design')")
        definition = self.add(f"PRODUCT_DEFINITION('design','',{formation},{stage})")
        defined = self.add(f"PRODUCT_DEFINITION_SHAPE('','',{definition})")
        self.add(f"SHAPE_DEFINITION_REPRESENTATION({defined},{shape})")
        return definition

    def assembly(self, places, part, style="part first", unit=".MILLI."):
        """A part at each of those axes. It is a body in millimetres, or the name of a file."""
        origin = self.axes()
        inner = self.shape(origin, part) if part.startswith("#") else self.shape(origin)
        child = self.product(inner)
        if not part.startswith("#"):
            kind = self.add("DOCUMENT_TYPE('geometry')")
            document = self.add(f"DOCUMENT_FILE('{part}','',$,{kind},'','')")
            self.add(f"APPLIED_DOCUMENT_REFERENCE({document},'',({child}))")
        if style == "mapped":
            source = self.add(f"REPRESENTATION_MAP({origin},{inner})")
            places = [self.add(f"MAPPED_ITEM('',{source},{place})") for place in places]
        outer = self.shape(*places, unit=unit)
        parent = self.product(outer)
        for place in places:
            usage = self.add(f"NEXT_ASSEMBLY_USAGE_OCCURRENCE('','','',{parent},{child},$)")
            if style != "mapped":
                order = 1 if style == "part first" else -1
                move = self.add(f"ITEM_DEFINED_TRANSFORMATION('','',{','.join([origin, place][::order])})")
                link = self.add(
                    f"(REPRESENTATION_RELATIONSHIP('','',{','.join([inner, outer][::order])})"
                    f"REPRESENTATION_RELATIONSHIP_WITH_TRANSFORMATION({move})SHAPE_REPRESENTATION_RELATIONSHIP())"
                )
                defined = self.add(f"PRODUCT_DEFINITION_SHAPE('','',{usage})")
                self.add(f"CONTEXT_DEPENDENT_SHAPE_REPRESENTATION({link},{defined})")
        return self


def step_text(corners=TETRAHEDRON, unit=".MILLI."):
    """A solid tetrahedron."""
    step = Step()
    step.product(step.shape(step.tetrahedron(corners), unit=unit))
    return step.text()


def assembly_text(name, origin=(0, 0, 0)):
    """An assembly of one part, which lies in the file of that name."""
    step = Step()
    return step.assembly([step.axes(origin)], name).text()
