"""Which way a loader's next pass takes, and why."""

from typing import TYPE_CHECKING, Any, NamedTuple

from torch.utils import data

from fastdl._machine import job_position
from fastdl.collate import default_collate
from fastdl.loader.failures import Policy
from fastdl.loader.fetch import Recipe
from fastdl.loader.native import Confined, native_base
from fastdl.loader.order import nested_samplers, place_keeper
from fastdl.loader.recognise import Recognition, holds_only_folders, recognise
from fastdl.loader.runtime import thread_count
from fastdl.loader.tensors import private_bytes, tensor_gatherer
from fastdl.loader.worker_code import asks_for_worker, only_seeds
from fastdl.samplers import EvaluationSampler, InferenceSampler
from fastdl.samplers.rounds import RoundSampler

if TYPE_CHECKING:
    from fastdl.gpu.placement import Placement
    from fastdl.loader.dataloader import DataLoader

_PIPES = {data.IterDataPipe, data.MapDataPipe}
_RAISING = Policy("raise", False)
_TENSORS = data.TensorDataset, data.Subset, data.ConcatDataset
_THREADED_GATHER_BYTES = 1 << 20  # from here on, a gather is worth overlapping with the training step
_MOST_COPIED_BYTES = 128 << 20  # beyond this, forking costs less time than a copy, and no memory


class Route(NamedTuple):
    method: str  # "native", "torch", "inline", "deferred", or one of WORKER_METHODS
    workers: int
    recipe: Recipe
    notes: list[str]
    placement: "Placement | None" = None

    def describe(self) -> str:
        count = self.workers
        where = {
            "thread": f"on {count} worker thread{'s' * (count != 1)}",
            "multiprocessing": f"in {count} worker process{'es' * (count != 1)}, which send batches in shared memory",
            "native": f"on {count} thread{'s' * (count != 1)}" if count else "on the calling thread",
        }.get(self.method, "on the calling thread")
        if self.method == "torch":
            headline = "Python path: a DataPipe runs under torch's own iterator."
        elif self.method == "native":
            work = getattr(native_base(self.recipe.dataset), "_native_work", "read, decoded and rendered")
            headline = f"Native path: samples are {work} in C++, {where}."
        elif self.recipe.gather:
            headline = f"Tensor path: each batch is gathered from the data set's tensors in one step, {where}."
        else:
            headline = f"Python path: the data set's own code runs {where}."
        notes = self.notes
        if self.placement:
            headline, *placed = self.placement.describe(headline, where)
            notes = placed + notes
        return "\n".join([headline, *(f"- {note}" for note in notes)])


def recognition_of(dataset: Any, native: bool) -> Recognition:
    if native:
        return recognise(dataset)
    own = native_base(dataset)
    if own is not None and own._is_stock():
        return Recognition(dataset, dataset, [])
    return Recognition(None, dataset, ["native=False turns off the recognition of stock data sets and transforms."])


def _policy(loader: "DataLoader[Any]", on_error: str) -> Policy:
    if on_error == "raise":
        return _RAISING
    keeper = place_keeper(loader._index_sampler)
    if isinstance(keeper, EvaluationSampler | InferenceSampler):
        return Policy(on_error, False)  # its ranks do not take equal steps anyway, and no sample may count twice
    sizes = [getattr(sampler, "num_replicas", 1) for sampler in nested_samplers(loader._index_sampler)]
    run = getattr(keeper, "k", 0) if isinstance(keeper, RoundSampler) else 0
    return Policy(on_error, any(size != 1 for size in [*sizes, (job_position() or (0, 1))[1]]), run)


def _need_for_processes(loader: "DataLoader[Any]") -> str | None:
    """A program written for torch may count on its workers. fastdl's own pipelines never promised any."""
    if not int(loader.num_workers) or not holds_only_folders(loader.dataset):
        return None
    if loader.worker_init_fn and not only_seeds(loader.worker_init_fn):
        return "worker_init_fn"
    return "A collate_fn that calls get_worker_info()" if asks_for_worker(loader.collate_fn) else None


def choose_route(loader: "DataLoader[Any]") -> Route:
    """Asked at every pass, since trainers swap transforms and collates between epochs."""
    options = loader._fastdl.options
    batched, default = loader.batch_sampler is not None, loader.collate_fn in (data.default_collate, default_collate)
    is_stream = loader._dataset_kind == data._DatasetKind.Iterable
    method, init_fn = options.worker_method, loader.worker_init_fn
    workers = thread_count(loader) if method == "thread" else int(loader.num_workers)

    def route(method: str, workers: int, dataset: Any, gather: Any = None) -> Route:
        collate_fn = default_collate if default else loader.collate_fn
        size, policy = loader.batch_size, _policy(loader, options.on_error)
        recipe = Recipe(dataset, collate_fn, batched, size, loader.drop_last, policy, is_stream, gather)
        chosen = Route(method if workers or method in ("native", "torch") else "inline", workers, recipe, notes)
        if options.device is None:
            return chosen
        from fastdl.gpu.placement import Placement

        return chosen._replace(placement=Placement(options, recipe, method == "native"))

    notes: list[str] = []
    if not _PIPES.isdisjoint(type(loader.dataset).__mro__):
        if options.on_error != "raise" or method == "thread":
            raise ValueError("on_error and worker_method are not available for a DataPipe")
        return route("torch", workers, loader.dataset)

    if (
        options.native
        and batched
        and isinstance(loader.dataset, _TENSORS)
        and (gather := tensor_gatherer(loader.dataset))
    ):
        if default and options.on_error == "raise" and not (workers and init_fn):
            if workers and method != "thread" and private_bytes(loader) > _MOST_COPIED_BYTES:
                return route(method, workers, loader.dataset, gather)
            large = workers and _batch_bytes(loader, gather) >= _THREADED_GATHER_BYTES
            return route("thread" if large else "deferred", workers, loader.dataset, gather)
        notes.append("Without collate_fn, worker_init_fn and on_error, these tensors would be gathered by the batch.")

    found = recognition_of(loader.dataset, options.native)
    notes += found.notes
    if (own := native_base(loader.dataset)) is not None:
        notes += own._notes()
    if found.native is not None and batched and (need := _need_for_processes(loader)):
        notes.append(f"{need} needs worker processes, so the engine runs in them. Threads would be faster.")
        return route("multiprocessing", int(loader.num_workers), found.native)
    if found.native is not None and batched:
        if not thread_count(loader):
            notes.append("num_workers=0 loads nothing ahead. Leave num_workers out to use this rank's cores.")
        if init_fn:
            notes.append("worker_init_fn is not called, since there are no worker processes.")
        return route("native", thread_count(loader), found.native)
    if found.native is not None:
        notes.append("batch_size=None keeps this data set off the native path, which works on batches.")

    dataset = found.fallback
    if workers and init_fn and method == "thread":
        raise ValueError("worker_init_fn cannot be used with worker_method='thread': it would act on the whole process")
    if workers and init_fn and dataset is not loader.dataset and not isinstance(dataset, Confined):
        dataset = loader.dataset
        notes.append("No transform runs natively, because worker_init_fn may change the data set.")
    if method == "thread" and workers > 1 and is_stream:
        workers = 1
        notes.append("An iterable data set gets one thread: get_worker_info() cannot tell threads their shares.")
    if not workers:
        notes.append("Set num_workers to load in parallel, and during the training step.")
    elif method == "multiprocessing" and not loader.persistent_workers:
        notes.append("persistent_workers=True would save starting the processes for every epoch.")
    return route(method, workers, dataset)


def _batch_bytes(loader: "DataLoader[Any]", gather: Any) -> int:
    rows = getattr(loader.batch_sampler, "batch_size", None)
    if not isinstance(rows, int) or not len(loader.dataset):  # type: ignore[arg-type]
        return 0
    return rows * sum(column.nbytes for column in gather([0]))
