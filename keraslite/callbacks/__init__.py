"""Callbacks: code that runs at set points of `fit`, `evaluate` and `predict`.

Common arguments:
    monitor: The name in the logs to watch.
    mode: "min", "max", or "auto" to let the metric say which way is better.
    min_delta: The change that counts as an improvement must be larger than this.
    patience: The number of epochs without an improvement to wait for.
    verbose: 1 prints a line whenever the callback acts.
"""

from keraslite.callbacks.averages import SwapEMAWeights as SwapEMAWeights
from keraslite.callbacks.callback import Callback as Callback, LambdaCallback as LambdaCallback
from keraslite.callbacks.callback_list import CallbackList as CallbackList
from keraslite.callbacks.checkpoints import (
    BackupAndRestore as BackupAndRestore,
    ModelCheckpoint as ModelCheckpoint,
)
from keraslite.callbacks.csv_logger import CSVLogger as CSVLogger
from keraslite.callbacks.dropout_rate import DropoutRateScheduler as DropoutRateScheduler
from keraslite.callbacks.history import History as History
from keraslite.callbacks.learning_rate import (
    LearningRateScheduler as LearningRateScheduler,
    ReduceLROnPlateau as ReduceLROnPlateau,
)
from keraslite.callbacks.progress import ProgbarLogger as ProgbarLogger
from keraslite.callbacks.stopping import (
    EarlyStopping as EarlyStopping,
    TerminateOnNaN as TerminateOnNaN,
)
from keraslite.callbacks.tensorboard import TensorBoard as TensorBoard
