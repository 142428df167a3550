"""Weight regularizers."""

from keraslite.serialization import lookup_functions

get, serialize, deserialize = lookup_functions("regularizers")
