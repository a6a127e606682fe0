"""Every use of what TensorFlow does not promise. A build serves one minor version of it."""

import contextlib
import itertools
import logging
import queue
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import tensorflow as tf
from tensorflow.compiler.tf2xla.ops import gen_xla_ops
from tensorflow.python.autograph.core import config as autograph_config
from tensorflow.python.distribute import sharded_variable
from tensorflow.python.eager import context
from tensorflow.python.framework import kernels
from tensorflow.python.ops import variables
from tensorflow.python.ops.parallel_for import pfor
from tensorflow.python.saved_model import registration
from tensorflow.python.trackable import resource
from tensorflow.python.types import internal

PartitionedVariable: Any = variables.PartitionedVariable
ShardedVariable: Any = sharded_variable.ShardedVariableMixin
register_checkpoint_saver = registration.register_checkpoint_saver
Trackable: Any = tf.__internal__.tracking.Trackable
# What `tf.is_tensor` looks for.
TensorLike: Any = internal.NativeObject
# Runs ops at once, even in a program that has turned eager execution off.
eager_mode = tf.__internal__.eager_context.eager_mode

# What a user's `tf.function` calls here needs no AutoGraph, which would warn of every `:=`.
# The other parts may stand between a user's function and a user's method, which does need it.
autograph_config.CONVERSION_RULES += tuple(
    autograph_config.DoNotConvert(f"tensorflow_bhe.{part}")
    for part in ("layers", "_deeprec", "_inputs", "_table", "_training")
)


def in_xla() -> bool:
    """Whether XLA will compile the ops that are being made.

    It knows none of this package's ops, and drops assertions.
    """
    return not tf.executing_eagerly() and tf.__internal__.get_enclosing_xla_context() is not None


@contextlib.contextmanager
def retracing_allowed() -> Iterator[None]:
    """TensorFlow takes the traces of many short-lived models for needless ones, and warns."""

    def is_other(note: logging.LogRecord) -> bool:
        return "retracing" not in note.getMessage()

    tf.get_logger().addFilter(is_other)
    try:
        yield
    finally:
        tf.get_logger().removeFilter(is_other)


def computed_once(tensor: tf.Tensor) -> tf.Tensor:
    """Keeps XLA from computing `tensor` inside the loop that reads it, which can be slow."""
    if not in_xla():
        return tensor
    return tf.grad_pass_through(lambda x: gen_xla_ops.xla_optimization_barrier([x])[0])(tensor)


def device_scope() -> str:
    """The device that `tf.device` scopes ask for, or ""."""
    return str(context.context().device_name if tf.executing_eagerly() else tf.constant(0).device)


def kernel_devices(op_name: str) -> set[str]:
    return {kernel.device_type for kernel in kernels.get_registered_kernels_for_op(op_name).kernel}


def wants_gradient(op: tf.Operation, index: int) -> bool:
    """An eager tape says which gradients nobody wants; a graph prunes them by itself."""
    return index not in (getattr(op, "skip_input_indices", None) or ())


def read_without_copy(variable: Any) -> Any:
    """After a sparse update, such as plain SGD's, an ordinary read copies the whole variable."""
    # Distributed variables, and the tensors of a stateless call, offer no other read.
    if hasattr(type(variable), "read_value_no_copy") and not in_xla():
        return variable.read_value_no_copy()
    return variable


def accessed_handle(variable: Any) -> tf.Tensor | None:
    """The graph that is being made then counts the variable as its own, so exports keep it."""
    # The tensors of a stateless call have none, nor has a mirrored variable outside a replica.
    if not hasattr(type(variable), "handle") or tf.distribute.in_cross_replica_context():
        return None
    if hasattr(graph := tf.compat.v1.get_default_graph(), "watch_variable"):
        graph.watch_variable(variable)
    return variable.handle


_lock_numbers = itertools.count()
_free_lock_names: queue.SimpleQueue[str] = queue.SimpleQueue()


def critical_section() -> tf.CriticalSection:
    """A lock of its own. Those with no name are all one, for which two layers wait forever.

    TensorFlow keeps a thread for each lock and kernels for each name. So once no graph holds the
    handle, the lock is destroyed and its name is used again.
    """
    try:
        name = _free_lock_names.get_nowait()
    except queue.Empty:
        name = f"bhe_lock_{next(_lock_numbers)}"
    section = tf.CriticalSection(shared_name=name)
    handle = section._handle
    if not tf.is_symbolic_tensor(handle):
        with context.eager_mode(), tf.device(handle.device):
            copy = tf.identity(handle)
        weakref.finalize(handle, _free_lock, copy, name).atexit = False
    return section


def _free_lock(handle: tf.Tensor, name: str) -> None:
    with context.eager_mode(), tf.device(handle.device):
        tf.raw_ops.DestroyResourceOp(resource=handle, ignore_lookup_error=True)
    _free_lock_names.put(name)


def pad_when_vectorized(op_name: str) -> None:
    """Lets `tf.vectorized_map` run an op whose outputs vary in length, by padding with zeros."""

    @pfor.RegisterPFor(op_name)
    def convert(given: Any) -> list[Any]:
        def one_example(index: tf.Tensor) -> list[tf.Tensor]:
            inputs = [each.t[index] if each.is_stacked else each.t for each in given.inputs]
            types = [output.dtype for output in given.outputs]
            attrs = given.op.node_def.attr
            return list(pfor._create_op(op_name, inputs, types, attrs=attrs).outputs)

        specs = [tf.RaggedTensorSpec([None, *x.shape[1:]], x.dtype, 0) for x in given.outputs]
        examples = tf.range(given.pfor.loop_len_vector[0])
        outputs = tf.map_fn(one_example, examples, fn_output_signature=specs)
        return [pfor.wrap(output.to_tensor(), True) for output in outputs]


def op_names(nodes: Iterable[Any], graph: tf.Graph) -> Iterator[str]:
    """Of `nodes`, and of the functions that they call or branch to."""
    for node in nodes:
        yield node.op
        for attr in node.attr.values():
            for function in (attr.func, *attr.list.func):
                if body := function.name and graph._get_function(function.name):
                    yield from op_names(body.cached_definition.node_def, graph)


def repeat_op(op: tf.Operation, inputs: list[tf.Tensor], dtype: tf.DType) -> list[tf.Tensor]:
    """An op that moves values as `op` does, for values of another type."""
    attrs = dict(op.node_def.attr)
    attrs[next(name for name in ("T", "Tparams") if name in attrs)] = tf.compat.v1.AttrValue(
        type=dtype.as_datatype_enum
    )
    attrs = {name: value for name, value in attrs.items() if not name.startswith("_")}
    graph = tf.compat.v1.get_default_graph()
    return list(graph._create_op_internal(op.type, inputs, attrs=attrs).outputs)


class Checkpointed(Trackable):
    """An object that checkpoints and SavedModels carry, through these four methods."""

    def tensors_to_save(self) -> dict[str, tf.Tensor]:
        raise NotImplementedError

    def restore_tensors(self, tensors: dict[str, tf.Tensor]) -> Any:
        raise NotImplementedError

    def children_to_save(self, exporting: bool) -> dict[str, Any]:
        return {}

    def child_to_restore(self, name: str) -> Any:
        """TensorFlow asks for each of the saved children, and only then restores tensors."""
        raise NotImplementedError

    def _serialize_to_tensors(self) -> dict[str, tf.Tensor]:
        return self.tensors_to_save()

    def _restore_from_tensors(self, tensors: dict[str, tf.Tensor]) -> Any:
        return self.restore_tensors(tensors)

    def _trackable_children(self, save_type: str = "checkpoint", **kwargs: Any) -> dict[str, Any]:
        own = self.children_to_save(exporting=save_type != "checkpoint")
        return {**super()._trackable_children(save_type, **kwargs), **own}

    def _lookup_dependency(self, name: str, *_: Any) -> Any:
        return self.child_to_restore(name)


class Resource(Checkpointed, tf.saved_model.experimental.TrackableResource):
    """Its state lies behind `resource_handle`, which a loaded SavedModel makes anew."""

    def create_handle(self) -> tf.Tensor:
        raise NotImplementedError

    def destroy_handle(self) -> None:
        raise NotImplementedError

    def _create_resource(self) -> tf.Tensor:
        return self.create_handle()

    def _destroy_resource(self) -> None:
        self.destroy_handle()


@registration.register_serializable(
    "tensorflow_bhe", "Resource", lambda item: isinstance(item, Resource | _LoadedResource)
)
class _LoadedResource(resource.RestoredResource):
    """What `tf.saved_model.load` makes of a `Resource`.

    Saving makes a copy of it and drops that, which in TensorFlow's own class destroys the state.
    """

    def __copy__(self) -> "_LoadedResource":
        made = object.__new__(type(self))
        made.__dict__.update(self.__dict__, _destroy_resource=lambda: None)
        return made


def leave_out_of_checkpoints(owner: Trackable, attribute: str) -> None:
    owner._delete_tracking(attribute)


class EarlierVariable(Checkpointed):
    """Stands where a checkpoint has a variable, and hands its value to `keep`."""

    def __init__(self, dtype: str, keep: Callable[[Any], None]) -> None:
        self._dtype, self._keep, self._label = dtype, keep, Trackable()

    def tensors_to_save(self) -> dict[str, tf.Tensor]:
        return {"VARIABLE_VALUE": tf.zeros([], self._dtype)}

    def restore_tensors(self, tensors: dict[str, tf.Tensor]) -> None:
        self._keep(tensors["VARIABLE_VALUE"].numpy()[...])

    def child_to_restore(self, name: str) -> Any:
        return self._label
