"""From a table with text columns and missing values to a saved classifier of penguin species.

    python examples/penguins.py penguins.csv

The table is the Palmer penguins data of Horst, Hill and Gorman (2020). All preprocessing is in the
model, so the saved file takes a raw frame or dict, gaps included.
"""

import argparse
import csv
import sys

import numpy as np
import pandas as pd

import keraslite as keras
from keraslite import layers

NUMBERS = ["bill_length_mm", "bill_depth_mm", "flipper_length_mm", "body_mass_g"]
WORDS = ["island", "sex"]
LABEL = "species"


def read_table(path):
    options = {"sep": None, "engine": "python", "encoding": "utf-8-sig", "skipinitialspace": True}
    table = pd.read_csv(path, dtype=str, index_col=False, **options).dropna(axis=1, how="all")
    table.columns = table.columns.str.strip().str.lower().str.replace(r"[\s-]+", "_", regex=True)
    missing = [name for name in [LABEL, *NUMBERS, *WORDS] if name not in table]
    if missing:
        raise ValueError(f"the columns {missing} are empty, or not named in the first line")
    for name in [LABEL, *WORDS]:
        table[name] = table[name].fillna("").str.strip().str.lower()
    table[NUMBERS] = table[NUMBERS].apply(pd.to_numeric)
    return table[table[LABEL] != ""]


def make_model(training, classes):
    kinds = dict.fromkeys(NUMBERS, "float_normalized") | dict.fromkeys(WORDS, "string_categorical")
    space = keras.utils.FeatureSpace(kinds)
    space.adapt(training)
    hidden = [layers.Dense(32, activation="relu"), layers.Dropout(0.2)]
    return keras.Sequential([space, *hidden, layers.Dense(classes, activation="softmax")])


def main():
    parser = argparse.ArgumentParser(description=str(__doc__).splitlines()[0])
    parser.add_argument("csv", help="the path of penguins.csv")
    parser.add_argument("--output", default="penguins.keras")
    parser.add_argument("--epochs", type=int, default=30)
    options = parser.parse_args()
    try:
        table = read_table(options.csv)
    except (OSError, ValueError, csv.Error) as error:
        sys.exit(f"Cannot read {options.csv}: {error}")

    keras.utils.set_random_seed(0)
    species, labels = np.unique(table[LABEL], return_inverse=True)
    test = np.random.permutation(len(table)) < len(table) // 5
    model = make_model(table[~test], len(species))
    model.compile(keras.optimizers.Adam(0.01), "sparse_categorical_crossentropy", metrics=["acc"])
    model.fit(table[~test], labels[~test], epochs=options.epochs, verbose=0)
    model.save(options.output)

    saved = keras.models.load_model(options.output)
    _, accuracy = saved.evaluate(table[test], labels[test], verbose=0)
    print(f"Saved {options.output}, which gives the probabilities of {species.tolist()!a}.")
    print(f"Test accuracy: {accuracy:.3f} on {test.sum()} of {len(table)} penguins")


if __name__ == "__main__":
    main()
