"""The datasets of a run, from one walk through its folder."""

from pathlib import Path
from typing import Any

from ._find import find_objects
from ._kinds import kind_asked_for, make_recipe
from ._multi_view import MultiView
from ._recipe import ViewOptions
from ._tree import has_test_folder


class Survey:
    """The objects below ``root``, of the kind that the options ask for or else of the most evident one."""

    def __init__(self, root: Path, options: ViewOptions) -> None:
        self.kind, self._found = find_objects(root, kind_asked_for(options), options)
        self._root = root
        self._options = options

    def training(self, **options: Any) -> tuple[MultiView, dict[str, Any]]:
        """The training split, with many stored views to draw from, and the views that it settles for all others."""
        views = self.kind.evaluation_views(self._options)
        recipe = make_recipe(views | make_recipe(views).training_views(self._options))
        dataset = MultiView(self._root, True, recipe, found=self._found, **options)
        recipe.learn(dataset._made())
        return dataset, views | recipe.settled_views()

    def test(self, views: dict[str, Any], *, loose: bool, **options: Any) -> MultiView | None:
        """The test split. Objects without classes have one only if a folder says so."""
        if loose and not has_test_folder(self._root, self._found):
            return None
        return MultiView(self._root, False, make_recipe(views), found=self._found, loose=loose, **options)
