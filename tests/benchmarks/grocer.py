"""Tables made from a grocer's log of 2017. Each is given as training rows and the later rows that test them."""

import numpy as np
import pandas as pd

NEW_YEAR = pd.Timestamp("2017-01-01")


def _purchases(transactions, products):
    """A row for each product in each basket, in the order of `day`, which counts from the new year."""
    rows = pd.read_parquet(transactions).merge(pd.read_parquet(products), how="left")
    rows["day"] = (rows["transaction_timestamp"] - NEW_YEAR).dt.days
    return rows.sort_values("day", kind="stable")


def discounts(transactions, products, demographics):
    """Was a purchase on discount? Seven columns of ids have 70,000 levels in 1.3 million rows. Two weeks test."""
    purchases = _purchases(transactions, products)
    ids = ["household_id", "store_id", "product_id", "manufacturer_id", "product_category", "product_type", "brand"]
    rows = purchases[ids].astype(str)
    rows["day"] = purchases["day"]
    rows["label"] = (purchases["retail_disc"] > 0) * 1.0
    return rows[rows["day"] < 330], rows[rows["day"].between(330, 343)]


def _households_on(day, trips):
    """Those that shopped in the 12 weeks before the day: how they did, and whether they stay away for the next 4."""
    quarter = trips[trips["day"].between(day - 84, day - 1)].groupby("household_id")
    month = trips[trips["day"].between(day - 28, day - 1)].groupby("household_id")
    rows = pd.DataFrame({"recency": day - quarter["day"].max()})
    rows["trips"] = quarter.size()
    rows["spent"] = quarter["spent"].sum()
    rows["basket"] = quarter["spent"].mean()
    rows["items"] = quarter["items"].mean()
    rows["stores"] = quarter["store"].nunique()
    rows["store"] = quarter["store"].agg(lambda visited: visited.mode()[0])
    rows["recent_trips"] = month.size()
    rows["recent_spent"] = month["spent"].sum()
    rows = rows.fillna(0)
    rows["first_day"] = trips.groupby("household_id")["day"].min()
    rows["day"] = day
    came_back = trips.loc[trips["day"].between(day, day + 27), "household_id"]
    rows["label"] = np.where(rows.index.isin(came_back), 0.0, 1.0)
    return rows.rename_axis("household").reset_index()


def churn(transactions, products, demographics):
    """Will a household stay away for four weeks? It has a row for each week, so households recur."""
    baskets = _purchases(transactions, products).groupby(["household_id", "basket_id"])
    trips = baskets.agg(
        day=("day", "min"), store=("store_id", "first"), spent=("sales_value", "sum"), items=("quantity", "size")
    ).reset_index()
    weeks = pd.concat([_households_on(day, trips) for day in range(84, 337, 7)], ignore_index=True)
    people = pd.read_parquet(demographics).set_index("household_id")[["age", "income", "household_comp"]]
    rows = weeks.join(people.astype(str), on="household").fillna("unknown")
    return rows[rows["day"] <= 252], rows[rows["day"] >= 280]  # The training labels are all known by day 280.


def demand(transactions, products, demographics):
    """How many units of a category does a store sell in a day? The last eight weeks of the year test."""
    purchases = _purchases(transactions, products)
    purchases = purchases[(purchases["day"] < 365) & (purchases["product_category"] != "COUPON/MISC ITEMS")]
    stores = purchases["store_id"].value_counts().index[:22]
    categories = purchases["product_category"].value_counts().index[[0, 1, 2, 3, 5, 8, 12, 20, 30, 45, 60, 80]]
    grid = pd.MultiIndex.from_product([stores, categories, range(365)], names=["store", "category", "day"])
    units = purchases.groupby(["store_id", "product_category", "day"])["quantity"].sum()
    rows = units.reindex(grid, fill_value=0).astype(float).rename("label").reset_index()
    series = rows.groupby(["store", "category"])["label"]
    rows["week_ago"] = series.shift(7)
    rows["log_level"] = np.log(series.transform(lambda sold: sold.shift(7).rolling(28).mean()) + 0.1)
    rows["date"] = (NEW_YEAR + pd.to_timedelta(rows["day"], "D")).dt.date
    rows = rows.dropna()
    is_later = rows.pop("day") >= 309
    return rows[~is_later], rows[is_later]
