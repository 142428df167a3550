"""Logs for TensorBoard, written through tensorboardX."""

import json
import os
import time
import warnings
from typing import Any

import numpy as np

from keraslite import arguments, filesystem
from keraslite.callbacks.callback import Callback, Logs
from keraslite.serialization import serialize_keras_object


class TensorBoard(Callback):
    """Logs metrics under `log_dir/train` and `log_dir/validation`, with Keras's tags.

    Args:
        log_dir: The local folder to write to.
        histogram_freq: Log the weights as histograms after every so many epochs; 0 never does.
        write_graph: Whether to log the model's layers and their connections.
        write_images: Whether to log the weights as pictures too, along with their histograms.
        write_steps_per_second: Whether to log the speed of training.
        update_freq: "epoch", "batch" or a number of batches: how often to log the metrics.
        profile_batch, embeddings_freq, embeddings_metadata: Not supported; leave them out.
    """

    _first_process_only = True

    def __init__(
        self,
        log_dir: Any = "logs",
        histogram_freq: int = 0,
        write_graph: bool = True,
        write_images: bool = False,
        write_steps_per_second: bool = False,
        update_freq: str | int = "epoch",
        profile_batch: Any = 0,
        embeddings_freq: int = 0,
        embeddings_metadata: Any = None,
    ) -> None:
        arguments.refuse(
            "TensorBoard",
            profile_batch=profile_batch or None,
            embeddings_freq=embeddings_freq or None,
            embeddings_metadata=embeddings_metadata,
        )
        self.log_dir = filesystem.local_path(log_dir)
        _library()
        self.histogram_freq = arguments.integer("histogram_freq", int(histogram_freq), 0)
        self.write_graph, self.write_images = write_graph, write_images
        self.write_steps_per_second = write_steps_per_second
        if isinstance(update_freq, str):
            batches = arguments.one_of("update_freq", update_freq, ("epoch", "batch")) == "batch"
            self.update_freq: Any = 1 if batches else "epoch"
        else:
            self.update_freq = arguments.integer("update_freq", update_freq)
        self._writers: dict[str, Any] = {}
        self._fitting = False
        self._batches = self._first_batch = 0
        self._epoch_start = self._batch_start = (0, time.perf_counter())

    def _steps_until_needed(self, mode: str, step: int) -> int:
        steps = super()._steps_until_needed(mode, step)
        if mode != "train" or self.update_freq == "epoch":
            return steps
        return min(steps, int(self.update_freq - self._batches % self.update_freq))

    def set_model(self, model: Any) -> None:
        super().set_model(model)
        self._close()

    def on_train_begin(self, logs: Logs = None) -> None:
        self._fitting, self._batches = True, 0
        if self.write_graph and hasattr(self.model, "operations"):
            self._write_graph()

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        self._epoch_start = (self._batches, time.perf_counter())

    def on_train_batch_begin(self, batch: int, logs: Logs = None) -> None:
        self._first_batch, self._batch_start = batch, (self._batches, time.perf_counter())

    def on_train_batch_end(self, batch: int, logs: Logs = None) -> None:
        self._batches += batch + 1 - self._first_batch
        if self.update_freq != "epoch" and self._batches % self.update_freq == 0:
            values = {**(logs or {}), **self._speed_since(*self._batch_start)}
            self._write_scalars("train", "batch_{}", values, self._batches)

    def on_test_end(self, logs: Logs = None) -> None:
        if (optimizer := getattr(self.model, "optimizer", None)) is not None:
            step = int(optimizer.iterations)
            self._write_scalars("validation", "evaluation_{}_vs_iterations", logs or {}, step)
        if not self._fitting:
            self._close()

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        logs = logs or {}
        training = {name: value for name, value in logs.items() if not name.startswith("val_")}
        validation = {name[4:]: value for name, value in logs.items() if name not in training}
        if (optimizer := getattr(self.model, "optimizer", None)) is not None:
            training["learning_rate"] = float(optimizer.learning_rate)
        training |= self._speed_since(*self._epoch_start)
        self._write_scalars("train", "epoch_{}", training, epoch)
        self._write_scalars("validation", "epoch_{}", validation, epoch)
        if self.histogram_freq and epoch % self.histogram_freq == 0:
            for weight in self.model.weights:
                self._write_weight(weight.path, weight.numpy().astype("float64"), epoch)
        for writer in self._writers.values():
            writer.flush()

    def on_train_end(self, logs: Logs = None) -> None:
        self._close()

    def _speed_since(self, batches: int, started: float) -> dict[str, float]:
        speed = (self._batches - batches) / (time.perf_counter() - started)
        return {"steps_per_second": speed} if self.write_steps_per_second else {}

    def _writer(self, run: str) -> Any:
        if run not in self._writers:
            # File names count whole seconds, so a quick second fit would overwrite the first.
            self._writers[run] = _library().SummaryWriter(
                os.path.join(filesystem.local_path(self.log_dir), run),
                filename_suffix=f".{time.time_ns()}",
            )
        return self._writers[run]

    def _close(self) -> None:
        self._fitting = False
        while self._writers:
            self._writers.popitem()[1].close()

    def _write_scalars(self, run: str, pattern: str, values: dict[str, Any], step: int) -> None:
        for name, value in values.items():
            if (array := np.asarray(value)).dtype.kind in "biuf":
                for index in np.ndindex(array.shape):
                    tag = "/".join([pattern.format(name), *map(str, index)])
                    self._writer(run).add_scalar(tag, float(array[index]), step)

    def _write_weight(self, path: str, values: Any, epoch: int) -> None:
        writer, finite = self._writer("train"), values[np.isfinite(values)]
        if not finite.size:
            return
        writer.add_histogram(f"{path}/histogram", finite, epoch, bins=30)
        if self.write_images:
            grey = (np.nan_to_num(values) - finite.min()) / (np.ptp(finite) or 1)
            rows = np.atleast_1d(grey.clip(0, 1))
            writer.add_image(
                f"{path}/image", rows.reshape(-1, rows.shape[-1]), epoch, dataformats="HW"
            )

    def _write_graph(self) -> None:
        try:
            description = json.dumps(serialize_keras_object(self.model))
        except (TypeError, ValueError, NotImplementedError) as error:
            warnings.warn(f"TensorBoard will not show the model's graph: {error}", stacklevel=2)
            return
        summary = _library().proto.summary_pb2.Summary()
        value = summary.value.add(tag="keras", tensor={"dtype": "DT_STRING"})
        value.tensor.string_val.append(description.encode())
        value.metadata.plugin_data.plugin_name = "graph_keras_model"
        value.metadata.plugin_data.content = b"1"
        self._writer("train").file_writer.add_summary(summary, 0)


def _library() -> Any:
    try:
        import tensorboardX
    except ImportError as error:
        raise ImportError(
            "The TensorBoard callback needs tensorboardX: pip install 'keraslite[tensorboard]'."
        ) from error
    return tensorboardX
