"""Callbacks: code that runs at set points of `fit`, `evaluate` and `predict`."""

from keraslite.callbacks.callback import Callback, LambdaCallback
from keraslite.callbacks.callback_list import CallbackList
from keraslite.callbacks.checkpoints import BackupAndRestore, ModelCheckpoint
from keraslite.callbacks.csv_logger import CSVLogger
from keraslite.callbacks.dropout_rate import DropoutRateScheduler
from keraslite.callbacks.history import History
from keraslite.callbacks.learning_rate import LearningRateScheduler, ReduceLROnPlateau
from keraslite.callbacks.progress import ProgbarLogger
from keraslite.callbacks.stopping import EarlyStopping, TerminateOnNaN
from keraslite.callbacks.tensorboard import TensorBoard
