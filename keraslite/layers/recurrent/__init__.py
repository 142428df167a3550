"""Embeddings, masking and recurrent layers.

Common arguments:
    recurrent_activation: The function of the gates, or its name.
    recurrent_initializer: What makes the first value of the kernel that acts on the state.
    recurrent_regularizer: A penalty on the kernel that acts on the state.
    recurrent_constraint: A function that is applied to that kernel after each update.
    unit_forget_bias: Whether the forget gate's bias starts at 1, so that memory is kept at first.
    dropout: The share of the inputs to drop in training, with one mask for all of time.
    recurrent_dropout: The share of the state to hide from the recurrent kernel, likewise.
    return_sequences: Whether to return the output of every step, and not only the last.
    return_state: Whether to return the last states after the output.
    go_backwards: Whether to read the steps from last to first. Outputs come in that order too.
    stateful: Whether each row of a batch starts from the state in which that row last ended.
    units: The size of the state, and of each step's output.
    reset_after: Whether the reset gate acts after the recurrent product, which then has a bias of
        its own, and not before it.
    unroll: Whether to compile each step apart, with no loop. It suits only short sequences.
    use_cudnn: Changes nothing: "auto", True and False all run the same code.
    sequences: The input, of shape (batch, time, features).
    initial_state: A list of the states before the first step. By default zeros or, in a stateful
        layer, those that it kept.
    states: The states that the previous step gave.
    sequences_shape: The shape of the input, batch axis included.
    initial_state_shape: The shapes of the initial states, on which no weight depends.
    batch_size: The number of sequences, each of which gets a row of every state.
"""

from keraslite.layers.recurrent.cells import (
    GRUCell as GRUCell,
    LSTMCell as LSTMCell,
    SimpleRNNCell as SimpleRNNCell,
)
from keraslite.layers.recurrent.convolutional import (
    ConvLSTM1D as ConvLSTM1D,
    ConvLSTM2D as ConvLSTM2D,
    ConvLSTM3D as ConvLSTM3D,
)
from keraslite.layers.recurrent.embedding import Embedding as Embedding, Masking as Masking
from keraslite.layers.recurrent.rnn import RNN as RNN
from keraslite.layers.recurrent.stacking import StackedRNNCells as StackedRNNCells
from keraslite.layers.recurrent.standard import GRU as GRU, LSTM as LSTM, SimpleRNN as SimpleRNN
from keraslite.layers.recurrent.wrappers import (
    Bidirectional as Bidirectional,
    TimeDistributed as TimeDistributed,
)
