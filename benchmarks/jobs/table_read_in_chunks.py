"""A table is read and cleaned in chunks, joined once, and fitted. All that piles up is used.

https://github.com/pandas-dev/pandas/issues/48499
"""

import numpy as np
import pandas as pd
from sklearn.linear_model import Ridge

EXPECT = {"kind": "clean"}
SENSORS = [f"sensor_{number}" for number in range(20)]


def write_log(path):
    rows = pd.DataFrame(np.random.default_rng(0).integers(100, size=(10_000, 21)), columns=[*SENSORS, "load"])
    with open(path, "w") as file:
        file.write(",".join(rows.columns) + "\n")
        file.writelines([rows.to_csv(header=False, index=False)] * 100)


def read_log(path):
    chunks = []
    for chunk in pd.read_csv(path, chunksize=10_000):
        chunk = chunk[chunk["load"] > 2].astype("float32")
        chunk[SENSORS] = np.log1p(chunk[SENSORS])
        chunks.append(chunk)
    return pd.concat(chunks, ignore_index=True)


write_log("log.csv")
table = read_log("log.csv")
print(table.groupby("load")[SENSORS[0]].mean().describe())
print(Ridge().fit(table[SENSORS], table["load"]).coef_[:3])
