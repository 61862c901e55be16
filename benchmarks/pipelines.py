"""Classical pipelines on unscaled features, with no options, beside ONNX Runtime.

    python benchmarks/pipelines.py [WORD...]

Each is trained on seeded rows whose features span 1e-7 to 1e12, and run on those and on as many
new ones. Words pick pipelines by name. Exits 1 if a label differs, or a number by more than a
thousandth of the largest. Needs `pip install ".[bench]"`.
"""

import sys
import warnings

import lightgbm
import numpy as np
import onnxruntime
import skl2onnx
import xgboost
from onnxmltools.convert.lightgbm.operator_converters.LightGbm import convert_lightgbm
from onnxmltools.convert.xgboost.operator_converters.XGBoost import convert_xgboost
from skl2onnx.common import shape_calculator
from sklearn import (
    cluster,
    compose,
    decomposition,
    discriminant_analysis,
    ensemble,
    impute,
    linear_model,
    naive_bayes,
    neighbors,
    neural_network,
    preprocessing,
    svm,
    tree,
)
from sklearn.pipeline import make_pipeline

import fixtensor as ft

ROWS, TOLERANCE = 500, 1e-3


def table(seed):
    """Features in their own units, and a score of about 1 that depends on them all."""
    rng = np.random.default_rng(seed)
    z = rng.normal(size=(2 * ROWS, 10))
    columns = [
        1e-7 * np.exp(z[:, 0]),  # a concentration
        1e-4 * z[:, 1],
        0.002 + 0.0002 * z[:, 2],
        np.round(z[:, 3], 1),
        np.round(40 + 12 * z[:, 4]),  # an age
        np.round(5e4 * np.exp(z[:, 5]), -2),  # an income
        1e8 * np.exp(z[:, 6]),
        1.7e9 + 3e7 * z[:, 7],  # Unix times, in seconds and in milliseconds
        1.7e12 + 3e10 * z[:, 8],
        np.digitize(z[:, 9], [-1, 0, 1]),  # a category
    ]
    score = z @ rng.normal(size=10) / 3 + np.sin(2 * z[:, 0]) * z[:, 5] / 2
    return np.float32(columns).T, score + rng.normal(size=len(score)) / 4


def pipelines():
    """Yield a name, the steps, and the target: a number of classes, or a regression's unit."""
    p, linear, trees = preprocessing, linear_model, {"n_estimators": 30, "random_state": 0}
    scaler, logistic = p.StandardScaler, linear.LogisticRegression
    light = trees | {"verbose": -1, "n_jobs": 1}
    boosted = trees | {"n_jobs": 1}
    mlp = {"hidden_layer_sizes": (32, 16), "max_iter": 60, "random_state": 0}
    encoder = [
        ("category", p.OneHotEncoder(sparse_output=False), [9]),
        ("rest", scaler(), slice(9)),
    ]
    yield "logistic", [logistic()], 2
    yield "scaler, logistic", [scaler(), logistic()], 3
    yield "min-max, logistic", [p.MinMaxScaler(), logistic()], 2
    yield "robust, ridge classifier", [p.RobustScaler(), linear.RidgeClassifier()], 2
    yield "max-abs, SGD", [p.MaxAbsScaler(), linear.SGDClassifier("log_loss", random_state=0)], 3
    yield "normalizer, logistic", [p.Normalizer(), logistic()], 2
    yield "scaler, squares, logistic", [scaler(), p.PolynomialFeatures(2), logistic()], 2
    yield "scaler, squares, ridge", [scaler(), p.PolynomialFeatures(2), linear.Ridge()], 1.0
    yield "scaler, PCA, logistic", [scaler(), decomposition.PCA(6), logistic()], 3
    yield "PCA, scaler, ridge", [decomposition.PCA(3), scaler(), linear.Ridge()], 1.0
    yield "least squares", [linear.LinearRegression()], 1.0
    yield "ridge, small target", [linear.Ridge(1e-20)], 1e-6
    yield "scaler, lasso, large target", [scaler(), linear.Lasso()], 1e11
    yield "scaler, ridge, small target", [scaler(), linear.Ridge()], 1e-7
    yield "scaler, SVC", [scaler(), svm.SVC()], 3
    yield "SVC", [svm.SVC()], 2
    yield "scaler, SVR", [scaler(), svm.SVR()], 1.0
    yield "scaler, MLP", [scaler(), neural_network.MLPClassifier(**mlp)], 3
    yield "MLP", [neural_network.MLPRegressor(**mlp)], 1.0
    wide = mlp | {"hidden_layer_sizes": (256, 128)}
    yield "scaler, wide MLP", [scaler(), neural_network.MLPClassifier(**wide)], 2
    yield "scaler, wide MLP regressor", [scaler(), neural_network.MLPRegressor(**wide)], 1.0
    yield "naive Bayes", [naive_bayes.GaussianNB()], 2
    yield "scaler, naive Bayes", [scaler(), naive_bayes.GaussianNB()], 3
    yield "discriminant", [discriminant_analysis.LinearDiscriminantAnalysis()], 3
    yield "scaler, neighbours", [scaler(), neighbors.KNeighborsClassifier()], 2
    yield "scaler, k-means", [scaler(), cluster.KMeans(4, n_init=1, random_state=0)], 2
    yield "bins, logistic", [p.KBinsDiscretizer(encode="onehot-dense"), logistic()], 2
    yield "tree", [tree.DecisionTreeClassifier(random_state=0)], 3
    yield "forest", [ensemble.RandomForestClassifier(**trees)], 2
    yield "scaler, forest", [scaler(), ensemble.RandomForestClassifier(**trees)], 3
    yield "extra trees, small target", [ensemble.ExtraTreesRegressor(**trees)], 1e-6
    yield "min-max, boosting", [p.MinMaxScaler(), ensemble.GradientBoostingClassifier(**trees)], 3
    yield "boosting, large target", [ensemble.GradientBoostingRegressor(**trees)], 1e12
    yield "AdaBoost", [ensemble.AdaBoostClassifier(**trees)], 2
    yield "XGBoost", [xgboost.XGBClassifier(**boosted)], 2
    yield "scaler, XGBoost", [scaler(), xgboost.XGBClassifier(**boosted)], 3
    yield "min-max, XGBoost regressor", [p.MinMaxScaler(), xgboost.XGBRegressor(**boosted)], 1e5
    yield "robust, XGBoost", [p.RobustScaler(), xgboost.XGBClassifier(**boosted)], 2
    columns = compose.ColumnTransformer(encoder)
    yield "encoder, scaler, XGBoost", [columns, xgboost.XGBClassifier(**boosted)], 2
    filling = [impute.SimpleImputer(), scaler()]
    yield "missing, imputer, scaler, XGBoost", [*filling, xgboost.XGBClassifier(**boosted)], 2
    yield "LightGBM", [lightgbm.LGBMClassifier(**light)], 3
    yield "missing, LightGBM", [lightgbm.LGBMClassifier(**light)], 2
    yield "scaler, LightGBM regressor", [scaler(), lightgbm.LGBMRegressor(**light)], 1e-4
    yield "squares, logistic", [p.PolynomialFeatures(2), logistic()], 2
    yield "squares, least squares", [p.PolynomialFeatures(2), linear.LinearRegression()], 1.0
    yield "squares, lasso", [p.PolynomialFeatures(2), linear.Lasso()], 1.0


def register_boosters():
    classifier = shape_calculator.calculate_linear_classifier_output_shapes
    regressor = shape_calculator.calculate_linear_regressor_output_shapes
    options = {"nocl": [True, False], "zipmap": [True, False, "columns"]}
    for model, shapes, convert, known in [
        (xgboost.XGBClassifier, classifier, convert_xgboost, options),
        (xgboost.XGBRegressor, regressor, convert_xgboost, None),
        (lightgbm.LGBMClassifier, classifier, convert_lightgbm, options),
        (lightgbm.LGBMRegressor, regressor, convert_lightgbm, {"split": None}),
    ]:
        skl2onnx.update_registered_converter(model, model.__name__, shapes, convert, options=known)


def trained(name, steps, target, seed):
    x, score = table(seed)
    if name.startswith("missing"):
        x[np.random.default_rng(seed).random(x.shape) < 0.05] = np.nan
    if isinstance(target, int):
        y = np.digitize(score, np.quantile(score, np.arange(1, target) / target))
    else:
        y = (score + 2) * target
    with warnings.catch_warnings(action="ignore"):
        pipeline = make_pipeline(*steps).fit(x[:ROWS], y[:ROWS])
        model = skl2onnx.to_onnx(pipeline, x[:1], target_opset={"": 17, "ai.onnx.ml": 3})
    return model.SerializeToString(), {model.graph.input[0].name: x}


def as_array(value):
    """A classifier's probabilities come as a dict for each row."""
    if isinstance(value, list):
        return np.array([[as_array(x) for x in row.values()] for row in value])
    return value.numpy() if isinstance(value, ft.Tensor) else np.asarray(value)


def differences(model, feed):
    """Return the labels that differ, and the largest error as a share of the largest number."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.intra_op_num_threads = (
        1  # more would add a forest's votes in other orders, and break ties
    )
    wanted = onnxruntime.InferenceSession(model, options).run(None, feed)
    with warnings.catch_warnings(action="error"):
        found = ft.Session(model).run(None, feed)
    pairs = [(as_array(a), as_array(b)) for a, b in zip(found, wanted, strict=True)]
    wrong = sum(int((ours != theirs).sum()) for ours, theirs in pairs if theirs.dtype.kind != "f")
    errors = (np.abs(a - b).max() / np.abs(b).max() for a, b in pairs if b.dtype.kind == "f")
    return wrong, max(errors, default=0)


def main(words):
    register_boosters()
    missed = []
    for seed, (name, steps, target) in enumerate(pipelines()):
        if words and not any(word in name for word in words):
            continue
        try:
            wrong, error = differences(*trained(name, steps, target, seed))
            print(f"{name:36} {wrong} wrong labels, error {error:.0e}", flush=True)
        except ft.FixtensorError as failure:
            wrong, error = 1, 0
            print(f"{name:36} {failure}", flush=True)
        if wrong or not error <= TOLERANCE:
            missed.append(name)
    if missed:
        sys.exit(f"missed: {'; '.join(missed)}")


if __name__ == "__main__":
    main(sys.argv[1:])
