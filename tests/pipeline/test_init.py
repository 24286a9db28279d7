import tomllib
from pathlib import Path

import pytest
from support import ubp

EXPORTS = {
    "invoices": (
        "InvoiceNo,StockCode,Description,Quantity,InvoiceDate,UnitPrice,CustomerID,Country\n"
        "100001,11A,BLUE JUG,6,12/13/2010 8:26,2.55,501,France\nC100002,12,RED CUP,-1,12/1/2010 9:41,27.5,,France",
        {"client_id": "CustomerID", "timestamp": "InvoiceDate", "product_id": "StockCode", "name": "Description"}
        | {"price": "UnitPrice", "quantity": "Quantity", "date_order": "month_first", "event_type": "purchase"}
        | {"order_id": "InvoiceNo"},
    ),
    "clickstream": (
        "event_time,event_type,product_id,category_id,category_code,brand,price,user_id,user_session\n"
        "2019-10-01 00:00:00 UTC,view,44,2103807459595387724,,acme,35.79,541312140,72d76fde\n"
        "2019-10-01 00:00:04 UTC,purchase,39,2053013552326770905,kitchen.pan,acme,33.20,554748717,9333dfbd",
        {"client_id": "user_id", "timestamp": "event_time", "event": "event_type", "product_id": "product_id"}
        | {"category": "category_id", "price": "price"},
    ),
    "epochs": (
        "timestamp,visitorid,event,itemid,transactionid\n1433221332117,25,view,355,\n1433224214164,99,addtocart,248,\n"
        "1433224314164,99,transaction,248,4000",
        {"client_id": "visitorid", "timestamp": "timestamp", "event": "event", "product_id": "itemid"}
        | {"order_id": "transactionid"},
    ),
    "storefront": (
        "Name,Email,Financial Status,Created at,Total,Lineitem quantity,Lineitem name,Lineitem price,Lineitem sku\n"
        "#1001,a@example.com,paid,2024-03-01 10:00:00 -0500,30.00,2,Blue jug,15.00,JUG-1",
        {"client_id": "Email", "timestamp": "Created at", "product_id": "Lineitem sku", "name": "Lineitem name"}
        | {"price": "Lineitem price", "quantity": "Lineitem quantity", "event_type": "purchase"}
        | {"status": "Financial Status", "money": {"Total": "ignore"}},
    ),
    "till": (
        "Umsatzliste\nKundennummer;Datum;Uhrzeit;Artikelnr;Menge;Betrag\n0815;14.03.2024;09:30;77;2;1.234,50",
        {
            "client_id": "Kundennummer",
            "timestamp": "Datum",
            "time_of_day": "Uhrzeit",
            "product_id": "Artikelnr",
            "amount": "Betrag",
        }
        | {"quantity": "Menge", "date_order": "day_first", "decimal": ",", "event_type": "purchase"},
    ),
    "two_dates": (
        "Order ID,Ship Date,Order Date,Customer ID,Customer Name,Sales\n1,2024-03-05,2024-03-01,C-1,A B,9.5",
        {"client_id": "Customer ID", "timestamp": "Order Date", "amount": "Sales", "event_type": "purchase"}
        | {"order_id": "Order ID"},
    ),
}


def source():
    return tomllib.loads(Path("ubp.toml").read_text("utf-8"))["source"]


@pytest.mark.parametrize("name", EXPORTS)
def test_kinds_of_column_are_recognised(name):
    text, expected = EXPORTS[name]
    Path("export.csv").write_text(text)
    ubp("init", "export.csv")
    assert source()["events"] == [{"path": "export.csv", **expected}]


def test_what_it_cannot_tell_it_asks_and_it_overwrites_nothing():
    Path("a.csv").write_text("customer_id,user_id,date,event\n1,2,03/04/2024,wishlist\n")
    said = ubp("init", "a.csv", expect=1).err
    assert "'customer_id' or 'user_id'. Set client_id" in said and "Set date_order" in said
    assert (
        not {"client_id", "date_order"} & set(source()["events"][0])
        and '# "wishlist" =' in Path("ubp.toml").read_text()
    )

    Path("b.csv").write_text(EXPORTS["epochs"][0])
    assert "--force" in ubp("init", "b.csv", expect=1).err and source()["events"][0]["path"] == "a.csv"
    ubp("init", "b.csv", "--force")
    assert source()["events"][0]["path"] == "b.csv"


@pytest.mark.parametrize("prices", [("1.5E+01", "2e0", "3"), ("2.50", "n/a", "3")])
def test_a_price_column_is_not_dropped_for_odd_values(prices):
    Path("a.csv").write_text("customer_id,date,price\n" + "".join(f"1,2024-03-01,{price}\n" for price in prices))
    ubp("init", "a.csv", expect=int("n/a" in prices))  # a third of the rows would be malformed
    assert source()["events"][0]["price"] == "price"


@pytest.mark.parametrize(("second_line", "amount"), [(30, None), (12, "Total")])
def test_an_orders_total_is_not_taken_for_each_lines(second_line, amount):
    lines = [f"{n},2024-03-01,A,30\n{n},2024-03-01,B,{second_line}\n" for n in range(6)]
    Path("a.csv").write_text("customer_id,date,sku,Total\n" + "".join(lines))
    ubp("init", "a.csv")
    assert source()["events"][0].get("amount") == amount


def test_a_folder_with_a_table_for_each_type():
    Path("data").mkdir()
    for name in ("orders", "views_2024-03-01", "views_2024-03-02"):
        Path(f"data/{name}.csv").write_text("user_id,timestamp,item_id\n1,2024-03-01,5\n")
    Path("data/products.csv").write_text("item_id,category,price\n5,tea,1.5\n")
    ubp("init", "data")
    assert [(table["path"], table["event_type"]) for table in source()["events"]] == [
        ("data/orders.csv", "purchase"),
        ("data/views_*.csv", "view"),
    ]
    assert source()["products"] == {
        "path": "data/products.csv",
        "product_id": "item_id",
        "category": "category",
        "price": "price",
    }
