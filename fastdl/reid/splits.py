"""A re-identification data set: three lists of (path, pid, camid)."""

import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any

Item = tuple[Any, Any, Any]
Split = list[Item] | Callable[[], list[Item]]

_SPLITS = "train", "query", "gallery"


class _Listed:
    """A split that may be given as a function, which is called at its first use."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = f"_{name}"

    def __get__(self, dataset: Any, owner: type | None = None) -> list[Item]:
        if callable(split := getattr(dataset, self._name)):
            setattr(dataset, self._name, split := split())
        return split

    def __set__(self, dataset: Any, split: Split) -> None:
        setattr(dataset, self._name, split)


class ImageDataset:
    """The base of data set classes. Each split is a list of (path, pid, camid), or a function that returns one."""

    _junk_pids: Sequence[Any] = ()  # left out when test images join the training set
    train, query, gallery = _Listed(), _Listed(), _Listed()

    def __init__(
        self,
        train: Split,
        query: Split,
        gallery: Split,
        transform: Callable[[Any], Any] | None = None,
        mode: str = "train",
        combineall: bool = False,
        verbose: bool = True,
        **for_other_datasets: Any,
    ) -> None:
        if mode not in _SPLITS:
            raise ValueError(f"mode must be one of {_SPLITS}, not {mode!r}")
        self.train, self.query, self.gallery = train, query, gallery
        self.transform, self.mode, self.combineall, self.verbose = transform, mode, combineall, verbose
        if combineall:
            self.combine_all()

    @property
    def data(self) -> list[Item]:
        return vars(self)["data"] if "data" in vars(self) else getattr(self, self.mode)

    @data.setter
    def data(self, items: list[Item]) -> None:
        vars(self)["data"] = items

    def __len__(self) -> int:
        return len(self.data)

    def __getitem__(self, index: int) -> Item:
        return self.data[index]

    def combine_all(self) -> None:
        """Appends query and gallery to the training list, as identities of their own."""
        tests = (item for item in (*self.query, *self.gallery) if item[1] not in self._junk_pids)
        self.train = [*self.train, *(self._test_item_for_training(*item[:3]) for item in tests)]

    def parse_data(self, data: Sequence[Item]) -> tuple[int, int]:
        """The numbers of identities and of cameras."""
        return len({item[1] for item in data}), len({item[2] for item in data})

    def get_num_pids(self, data: Sequence[Item]) -> int:
        return self.parse_data(data)[0]

    def get_num_cams(self, data: Sequence[Item]) -> int:
        return self.parse_data(data)[1]

    def check_before_run(self, required_files: str | os.PathLike[str] | Iterable[str | os.PathLike[str]]) -> None:
        paths = [required_files] if isinstance(required_files, str | os.PathLike) else required_files
        if missing := [os.fspath(path) for path in paths if not os.path.exists(path)]:
            raise RuntimeError(f"{type(self).__name__} cannot find {', '.join(missing)}")

    def show_train(self) -> None:
        self._show("train")

    def show_test(self) -> None:
        self._show("query", "gallery")

    def _show(self, *splits: str) -> None:
        rows: list[Sequence[Any]] = [("subset", "# ids", "# images", "# cameras"), ("-" * 9,) * 4]
        for split in splits:
            ids, cameras = self.parse_data(items := getattr(self, split))
            rows.append((split, ids, len(items), cameras))
        print(
            f"=> Loaded {type(self).__name__}",
            *("| {:9} | {:<9} | {:<9} | {:<9} |".format(*row) for row in rows),
            sep="\n",
        )

    def _prefix(self) -> str:
        return getattr(self, "dataset_name", type(self).__name__.lower())

    def _item_for_training(self, path: str, pid: int, camid: int) -> Item:
        """The prefix keeps merged data sets apart."""
        return path, f"{self._prefix()}_{pid}", f"{self._prefix()}_{camid}"

    def _test_item_for_training(self, path: str, pid: int, camid: int) -> Item:
        return path, f"{self._prefix()}_test_{pid}", f"{self._prefix()}_test_{camid}"
