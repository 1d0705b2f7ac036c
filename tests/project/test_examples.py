import pytest


def test_analyze_data(client):
    value = client.call("analyze_data", {"data": [{"x": 1, "y": 2}, {"x": 3, "y": 4}]}).value
    assert value["mean"] == value["median"] == {"x": 2, "y": 3}
    assert value["std"] == pytest.approx({"x": 1.41421, "y": 1.41421}, abs=1e-5)


def test_plot_series(client):
    result = client.call("plot_series", {"series": {"a": [1, 3, 2]}})
    assert result.files["chart.png"].startswith(b"\x89PNG")


def test_process_text(client):
    value = client.call("process_text", {"text": "Hello, world! This is a test."}).value
    assert (value["word_count"], value["character_count"]) == (6, 29)


def test_convert_units(client):
    assert (
        client.call("convert_units", {"value": 1, "from": "miles", "to": "km"}).value["value"]
        == 1.609344
    )


def test_calculate(client):
    value = client.call("calculate", {"a": 10, "b": 5}).value
    assert value == {"sum": 15, "difference": 5, "product": 50, "quotient": 2}


def test_loan_schedule(client):
    value = client.call(
        "loan_schedule", {"principal": 200_000, "annual_rate": 6, "months": 360}
    ).value
    assert (value["monthly_payment"], value["schedule"][-1]["balance"]) == (1199.10, 0)


def test_generate_random_data(client):
    assert [row["id"] for row in client.call("generate_random_data", {"count": 3}).value] == [
        1,
        2,
        3,
    ]


def test_count_log_levels(client):
    value = client.call("count_log_levels", {"log": "INFO a\nERROR b\nINFO c"}).value
    assert value == {"INFO": 2, "ERROR": 1}
