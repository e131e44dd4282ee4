# Databricks notebook source
# MAGIC %md
# MAGIC # Growing an audience
# MAGIC Install fregata-py first, as `docs/deploy.md` says. The people here are synthetic: use your own table.

# COMMAND ----------

dbutils.widgets.text("folder", "/Volumes/main/default/fregata", "A volume that you can write")
folder = dbutils.widgets.get("folder")

people = spark.range(100_000).selectExpr(
    "id", "concat('town ', pmod(hash(id), 50)) as town", "18 + pmod(hash(id, 1), 60) as age"
)
seeds = people.where("town in ('town 3', 'town 7') and age < 40 and id % 4 = 0").select("id")

# COMMAND ----------

from fregata_py.lookalike import Lookalike

model = Lookalike(featuresCols=["town", "age"], crosses=[["town", "age"]]).fit(people, seeds)
print(f"AUC on held-out seeds: {model.summary.heldOutAUC:.3f}. Lift: {model.summary.heldOutLift}")
display(model.coefficientTable.nlargest(10, "coefficient"))

# COMMAND ----------

audience = model.expand(people, 1000)
display(audience)
model.write().overwrite().save(f"{folder}/lookalike")
