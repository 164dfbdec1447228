"""An ordinary Hydra application: a support vector machine on scikit-learn's digits."""

import logging

import hydra
from sklearn.datasets import load_digits
from sklearn.model_selection import cross_val_score


@hydra.main(config_path=".", config_name="config", version_base="1.3")
def main(config):
    model = hydra.utils.instantiate(config.model)
    scores = cross_val_score(model, *load_digits(return_X_y=True), cv=config.folds)
    logging.info("val_acc=%.4f", scores.mean())


if __name__ == "__main__":
    main()
