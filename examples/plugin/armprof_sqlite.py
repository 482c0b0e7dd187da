"""A plugin that adds a workload, an instrument and an adapter, for SQLite."""

import sqlite3
from collections.abc import Callable
from typing import Any

from pytest_armprof import Case, Instrument, SchedulerInterceptor, workload


class Connection:
    """Records each statement as a kernel, named by its first word."""

    statements = 0

    def __init__(self, connection: sqlite3.Connection, interceptor: SchedulerInterceptor) -> None:
        self._connection = connection
        self._interceptor = interceptor

    def execute(self, sql: str) -> list[Any]:
        Connection.statements += 1
        with self._interceptor.kernel(sql.split()[0].lower(), details={"sql": sql}):
            return self._connection.execute(sql).fetchall()


class Statements(Instrument):
    name = unit = "statements"

    def read(self) -> float:
        return Connection.statements


@workload("sqlite_sum", params={"rows": [1000]})
def sqlite_sum(rows: int, scheduler_interceptor: SchedulerInterceptor) -> Case:
    connection = sqlite3.connect(":memory:")
    connection.execute("create table numbers (n)")
    connection.executemany("insert into numbers values (?)", [(1,)] * rows)
    database = scheduler_interceptor.wrap(connection)
    return Case(
        lambda: database.execute("select sum(n) from numbers"), lambda out: out == [(rows,)]
    )


def pytest_armprof_workloads() -> list[Callable[..., object]]:
    return [sqlite_sum]


def pytest_armprof_instruments() -> list[Instrument]:
    return [Statements()]


def pytest_armprof_intercept(target: object, interceptor: SchedulerInterceptor) -> object:
    return Connection(target, interceptor) if isinstance(target, sqlite3.Connection) else None
