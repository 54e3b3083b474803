class Appearance:
    def materials_differ(self, o): return False
    def uvs_differ(self, o): return False
def read_appearance(p): return Appearance()
