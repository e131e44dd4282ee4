"""The kernels of a usual cascade, as `fregata_py.core.ahead` lists them."""

FORESTS = {
    "deepforest_spark.trees.grow:_grow": (
        "u1[] u1[] i8[] i8 i8 i8[] u4[] i8[] i8[] i8[] u1[] f8[] f8[] u4[] i8 i8 b1 i8 i8 i8 i8 f8 f8 f8 b1 u8 i8 "
        "i4[,] i8[] u1[] f8[] u1[] u2[] f8[] f8[] u8[] u4[] u4[] i8[] i8[] f8[] f8[] f8[] u4[] i8[] i8[] i8[,]"
    ),
    "deepforest_spark.trees.flat:_vote": "i8[,] i4[,] i8[] u4[] u1[] i8 i8[] u4[] i8[] i8[] i8[,] u4[,]",
    "deepforest_spark.trees.bins:_fill": "i8[] i8[] f8[] i8[] f8[] i8[] i8[] u1[,] i8[] u4[]",
    "deepforest_spark.trees.copies:bin_hashes": "u1[,] i8",
    "deepforest_spark.blocks.survey:_sum_entries": "i8[] i8[] u4[] u8[]",
}
WITH_BOOSTING = {
    "deepforest_spark.boosting.best_first:grow": (
        "u2[,] i8[,] i8[] i8[] i8[] i8[] i8[] f8[] i8 i8 f8 f8 f8 f8 f8 i8 b1 _LEAF[] i8[,,] b1[,] u4[] u4[] f8[] "
        "i8[,] i4[,] u4[] f8[]"
    ),
    **FORESTS,
    "deepforest_spark.boosting.residuals:advance": "f8[,] i8[] f8[,] f8[] b1 f8[,]",
    "deepforest_spark.boosting.residuals:gather": "u1[,] i8[] u4[] u4[] i8[] i8[] i8[] i8[] i8[] u2[,]",
    "deepforest_spark.boosting.residuals:draw": "f8[,] u4[] f8[] f8[] f8 u8 u4[] f8[]",
    "deepforest_spark.boosting.residuals:sketch": "f8[,] u4[] f8[] f8[,] b1 f8[,]",
    "deepforest_spark.boosting.residuals:leaf_sums": "f8[,] u4[] f8[] i8[] b1 f8[,] f8[,] f8[]",
    "deepforest_spark.boosting.idle:_add_splits": "i4[,] u4[] f8[,,] f8 f8 f8[,,] f8[,]",
    "deepforest_spark.trees.flat:set_shares": "i4[,] f8[] f8[] u1[]",
    "deepforest_spark.boosting.residuals:pack": "f8[,] f8 f8 i8[,]",
    "deepforest_spark.boosting.residuals:loss_of": "f8[,] u4[] f8[] f8[] b1",
}
