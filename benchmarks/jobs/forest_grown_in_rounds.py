"""A forest gains ten trees at a time, up to its full size, and then predicts. The memory that rises is the model.

https://github.com/openml/automlbenchmark/pull/439
"""

from sklearn.datasets import make_classification
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.model_selection import train_test_split

EXPECT = {"kind": "clean"}

features, labels = make_classification(8000, n_features=16, n_informative=10, n_classes=10, random_state=0)
train_x, test_x, train_y, test_y = train_test_split(features, labels, random_state=0)
forest = ExtraTreesClassifier(warm_start=True, random_state=0)
for trees in range(10, 301, 10):
    forest.set_params(n_estimators=trees).fit(train_x, train_y)
print(f"accuracy {forest.score(test_x, test_y):.3f}")
