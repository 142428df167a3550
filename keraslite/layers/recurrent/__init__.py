"""Embeddings, masking and recurrent layers."""

from keraslite.layers.recurrent.cells import GRUCell, LSTMCell, SimpleRNNCell
from keraslite.layers.recurrent.convolutional import ConvLSTM1D, ConvLSTM2D, ConvLSTM3D
from keraslite.layers.recurrent.embedding import Embedding, Masking
from keraslite.layers.recurrent.rnn import RNN
from keraslite.layers.recurrent.stacking import StackedRNNCells
from keraslite.layers.recurrent.standard import GRU, LSTM, SimpleRNN
from keraslite.layers.recurrent.wrappers import Bidirectional, TimeDistributed
