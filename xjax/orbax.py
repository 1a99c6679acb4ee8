"""Orbax checkpoints that keep their labels, and are restored by name.

`save` and `restore` take one checkpoint. For an `ocp.CheckpointManager`, or an
`ocp.AsyncCheckpointer(Handler())`, pass `args=Save(tree)` and `args=Restore(like)`. In a job of
several processes, all of them must make each call.
"""

import dataclasses
import os
from typing import TYPE_CHECKING

import jax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from xjax._base.errors import import_extra
from xjax._base.types import PyTree
from xjax._checkpoints.record import Checkpoint, for_saving

if TYPE_CHECKING:
    import orbax.checkpoint as ocp
else:
    ocp = import_extra("orbax.checkpoint", extra="orbax", package="orbax-checkpoint")

__all__ = ["Handler", "Restore", "Save", "restore", "save"]


def _on_every_process() -> jax.sharding.Sharding:
    if jax.process_count() == 1:
        return jax.device_put(0, jax.devices()[0]).sharding
    return NamedSharding(Mesh(jax.devices(), ("devices",)), PartitionSpec())


class Handler(ocp.StandardCheckpointHandler):
    """Orbax's standard handler, with labels. It takes the same options."""

    @classmethod
    def typestr(cls) -> str:
        """The name by which a checkpoint asks for its handler."""
        return "xjax.orbax.Handler"

    async def async_save(self, directory: os.PathLike[str], args: "Save") -> object:
        """Start to write `args.tree`."""
        arrays, labels = for_saving(args.tree)
        standard = ocp.args.StandardSave(arrays, custom_metadata=labels)
        return await super().async_save(directory, args=standard)

    def restore(self, directory: os.PathLike[str], args: "Restore | None" = None) -> PyTree:
        """Read a tree, as `restore` does."""
        standard, metadata = super().restore, self.metadata(directory)
        like, partial = (None, False) if args is None else (args.like, args.partial)

        def read(request: PyTree) -> PyTree:
            if partial and request is not None:
                # Only the handler that the standard one wraps has this option.
                each = ocp.checkpoint_utils.construct_restore_args(request)
                part = ocp.args.PyTreeRestore(request, restore_args=each, partial_restore=True)
                return self._impl.restore(directory, args=part)
            how = ocp.args.StandardRestore(request)
            how.fallback_sharding = _on_every_process()  # for arrays whose devices this job lacks
            return standard(directory, args=how)

        checkpoint = Checkpoint(metadata.tree, metadata.custom_metadata, read)
        return checkpoint.whole() if like is None else checkpoint.like(like, partial=partial)


@ocp.args.register_with_handler(Handler, for_save=True)
@dataclasses.dataclass
class Save(ocp.args.CheckpointArgs):
    """What to give Orbax as `args`, to save `tree` as `save` does."""

    tree: PyTree


@ocp.args.register_with_handler(Handler, for_restore=True)
@dataclasses.dataclass
class Restore(ocp.args.CheckpointArgs):
    """What to give Orbax as `args`, to restore as `restore` does."""

    like: PyTree = None
    partial: bool = dataclasses.field(default=False, kw_only=True)


def _absolute(path: str | os.PathLike[str]) -> str:
    """Orbax takes a URL, such as that of a bucket, but no relative path."""
    return text if "://" in (text := os.fspath(path)) else os.path.abspath(text)


def save(path: str | os.PathLike[str], tree: PyTree) -> None:
    """Write a checkpoint with its labels, and wait until it is complete.

    Args:
        path: A folder that does not exist yet. It appears only once it is whole.
        tree: Any pytree of xarray objects, layouts, arrays and numbers. The labels must be ones
            that `xjax.io.to_json` can write. `encoding` is not kept.

    Returns:
        Nothing.

    Examples:
        >>> import tempfile, xarray as xr
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     save(f"{folder}/1", {"bias": xr.DataArray([1.0, 2.0], {"lat": [-30, 30]})})
        ...     restore(f"{folder}/1")["bias"].lat.values
        array([-30,  30])
    """
    with ocp.Checkpointer(Handler()) as checkpointer:
        checkpointer.save(_absolute(path), args=Save(tree))


def restore(path: str | os.PathLike[str], like: PyTree = None, *, partial: bool = False) -> PyTree:
    """Read a checkpoint, whole or into a template.

    Args:
        path: Its folder. For one of a `CheckpointManager`, that of the item, such as "7/default".
        like: A template, whose arrays may be only shapes. Objects are matched to it as by
            `xjax.tree.conform`, and arrays get its dtypes and shardings. Labels that differ are
            refused. A checkpoint from plain Orbax needs one, and is matched to it by position.
        partial: Whether `like` may leave out parts of the tree, and variables of a Dataset. Those
            are not read.

    Returns:
        A tree with the treedef of `like`. With no template, the objects are as they were saved, in
        plain dicts and lists.

    Examples:
        >>> import tempfile, xarray as xr
        >>> bias = xr.DataArray([1.0, 2.0], {"lat": [-30, 30]})
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     save(f"{folder}/1", bias)
        ...     restore(f"{folder}/1", like=bias.sortby("lat", ascending=False)).values
        array([2., 1.])
    """
    with ocp.Checkpointer(Handler()) as checkpointer:
        return checkpointer.restore(_absolute(path), args=Restore(like, partial=partial))
