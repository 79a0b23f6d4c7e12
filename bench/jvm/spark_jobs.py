"""Runs one workload on Spark SQL, and prints its seconds after start-up.

Usage: spark-submit spark_jobs.py WORKLOAD DATA OUT SPILL THREADS
"""

import sys
import time

from pyspark.sql import SparkSession

name, data, out, spill, threads = sys.argv[1:]
spark = (
    SparkSession.builder.config("spark.ui.enabled", "false")
    .config("spark.local.dir", spill)
    .config("spark.sql.shuffle.partitions", 4 * int(threads))
    .getOrCreate()
)
start = time.perf_counter()
if name == "wordcount":
    words = spark.read.text(f"{data}/text").selectExpr("explode(split(value, ' ')) AS word")
    words.groupBy("word").count().write.csv(out, sep="\t")
else:
    # Adaptive execution, which is on by default, splits the skewed partitions.
    columns = "user_id STRING, ts LONG, product_id LONG, amount LONG, page STRING"
    events = spark.read.csv(f"{data}/events", columns, header=True)
    columns = "user_id STRING, name STRING, city STRING, joined LONG"
    users = spark.read.csv(f"{data}/users", columns, header=True)
    events.join(users, "user_id", "left").write.csv(out, header=True)
print(time.perf_counter() - start)
