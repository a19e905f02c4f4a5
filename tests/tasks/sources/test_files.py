import numpy as np
import pandas as pd
import pytest

from model.errors import UserError
from model.reporting import format_finding
from tasks.reporting.failures import format_cause
from tasks.sources import cache
from tasks.sources.factory import save_read_options
from tasks.sources.files import formats
from tests import synthetic_data
from tests.sources import get_failure_messages, load_market_data

BARS = (synthetic_data.generate_bars(40) * [15, 15, 15, 15, 1]).round(2)
PRICE_TABLE = BARS.rename(columns=str.title).rename_axis("Date").reset_index()
CSV_TEXT = PRICE_TABLE.to_csv(index=False)
CSV_HEADER, _, CSV_BODY = CSV_TEXT.partition("\n")
VOLUME_IN_MILLIONS = (PRICE_TABLE["Volume"] / 1e6).map("{}M".format)
UPDATE_CSV_TEXT = PRICE_TABLE[30:].assign(Ticker="ABC").to_csv(index=False)
MULTI_TICKER_BARS = {"LOW": BARS, "BRK-B": BARS[10:] * 2}
CUSTOM_DATE_FORMAT = "%d~%m~%Y"


def build_csv(**columns):
    """Return PRICE_TABLE as CSV text, with `columns` added or replaced."""
    return PRICE_TABLE.assign(**columns).to_csv(index=False)


def build_csv_with_date_format(date_format):
    return build_csv(Date=PRICE_TABLE["Date"].dt.strftime(date_format))


def build_utc_table(timezone, local_hour=0):
    local_timestamps = (PRICE_TABLE["Date"] + pd.Timedelta(hours=local_hour)).dt.tz_localize(timezone)
    return PRICE_TABLE.assign(Date=local_timestamps.dt.tz_convert("UTC"))


def build_table_with_thousands_separators(prefix=""):
    columns = {
        column: PRICE_TABLE[column].map(lambda value: f"{prefix}{value:,.2f}") for column in PRICE_TABLE.columns[1:]
    }
    return PRICE_TABLE.assign(**columns)


def build_german_csv():
    table = build_table_with_thousands_separators().assign(Date=PRICE_TABLE["Date"].dt.strftime("%d/%m/%Y"))
    body = table.to_csv(index=False, sep=";", header=False).translate(str.maketrans(",./", ".,."))
    return "Datum;Eröffnung;Hoch;Tief;Schlusskurs;Volumen\n" + body


DATE_FORMATS = [
    "%m/%d/%Y",
    "%d/%m/%Y",
    "%d.%m.%y",
    "%d-%b-%y",
    "%B %d, %Y",
    "%Y%m%d",
    "%a, %d %b %Y",
    "%Y/%m/%d 00:00:00+09:00",
]
CSV_VARIANTS = {
    "default": CSV_TEXT,
    "bom_with_crlf": "\ufeff" + CSV_TEXT.replace("\n", "\r\n"),
    "utf_16": CSV_TEXT.replace(",", "\t").encode("utf-16"),
    "tab_delimiter": CSV_TEXT.replace(",", "\t"),
    "padded_pipe_delimiter": CSV_TEXT.replace(",", " | "),
    "trailing_delimiter": CSV_TEXT.replace("\n", ",\n"),
    "decimal_comma": PRICE_TABLE.to_csv(index=False, sep=";", decimal=","),
    "decimal_comma_in_volume_only": build_csv(Volume=VOLUME_IN_MILLIONS.str.replace(".", ",")),
    "german_locale": build_german_csv(),
    "german_locale_cp1252": build_german_csv().encode("cp1252"),
    "currency_with_thousands_separators": build_table_with_thousands_separators("$").to_csv(index=False),
    "volume_in_millions": build_csv(Volume=VOLUME_IN_MILLIONS),
    "descending_dates": PRICE_TABLE[::-1].to_csv(index=False),
    "reordered_aliases": PRICE_TABLE.iloc[:, [4, 5, 0, 1, 2, 3]].to_csv(
        index=False, header=["Close/Last", "Vol.", "<DATE>", " OPEN", "High ($)", "low"]
    ),
    "company_name_column": build_csv(Name="Abc Holdings Inc."),
    "bracketed_adjusted_close": build_csv(**{"Close (adj)": PRICE_TABLE["Close"]}),
    "row_number_column": PRICE_TABLE.to_csv(),
    "unnamed_date_column": CSV_TEXT.removeprefix("Date"),
    "title_with_footer": f"Prices, daily\nFrom 2024\n\n{CSV_TEXT}\nAverage,1,2,3,4,5\nSource: me\n",
    "multiline_title": f'"Prices\nfrom my broker"\n{CSV_TEXT}',
    "empty_rows": CSV_TEXT.replace("2024-06-03", "\n,,,,,\n2024-06-03"),
    "concatenated_exports": CSV_TEXT + CSV_TEXT,
    "null_row": CSV_TEXT + "2024-06-19,null,#DIV/0!,#N/A,null,null\n",
    "london_midnight_in_utc": build_utc_table("Europe/London").to_csv(index=False),
    "new_york_close_in_utc": build_utc_table("America/New_York", 16).to_csv(index=False),
    "tokyo_open_in_utc": build_utc_table("Asia/Tokyo", 9).to_csv(index=False),
    "excel_serial_days": build_csv(Date=(PRICE_TABLE["Date"] - pd.Timestamp("1899-12-30")).dt.days),
    "unix_time": build_csv(Date=PRICE_TABLE["Date"].dt.as_unit("s").astype("int64")),
    **{date_format: build_csv_with_date_format(date_format) for date_format in DATE_FORMATS},
}
INVALID_CSV_CASES = {  # the content, and a pattern for the expected error message
    "no_header": (CSV_BODY, "no header row"),
    "empty_file": ("", "is empty"),
    "missing_column": (PRICE_TABLE.drop(columns="High").to_csv(index=False), "no column for high"),
    "header_only": (CSV_HEADER, "no row with a date"),
    "ambiguous_date_order": ("Date,Open,High,Low,Close\n01/02/2024,1,1,1,1\n01/03/2024,1,1,1,1", "day or the month"),
    "ambiguous_comma": ("Date;Open;High;Low;Close\n2024-01-02;1,234;1,236;1,230;1,235", "thousands or decimals"),
    "ambiguous_quoted_comma": (
        'Date,Open,High,Low,Close\n2024-01-02,"7,341","7,345","7,340","7,342"',
        "thousands or decimals",
    ),
    "ambiguous_dot": (
        "Date;Open;High;Low;Close\n2024-01-02;71.500;72.000;70.900;71.800",
        "Line 2 .* dot could mark thousands",
    ),
    "ambiguous_dot_with_currency": (
        "Date;Open;High;Low;Close;Volume\n2024-01-02;$990;$1.010;$985;$1.005;-",
        "dot could mark thousands",
    ),
    "intraday_rows": (build_csv(Date=pd.date_range("2024-01-02 09:30", periods=40, freq="5min")), "intraday"),
    "invalid_day": (CSV_TEXT.replace("2024-06-03", "2024-06-33"), "Line 23 has '2024-06-33'"),
    "year_out_of_range": (CSV_TEXT.replace("2024-06-03", "0224-06-03"), "Line 23 has '0224"),
    "utc_sunday": (build_utc_table("Asia/Tokyo").to_csv(), "local date"),
    "utc_saturday": (build_utc_table("America/New_York", 20).to_csv(), "local date"),
    "reordered_second_header": (
        PRICE_TABLE[:30].to_csv() + PRICE_TABLE.iloc[30:, [0, 4, 2, 3, 1, 5]].to_csv(),
        "Line 32 is a header .* another order",
    ),
    "renamed_column_in_second_header": (
        PRICE_TABLE[:30].to_csv() + PRICE_TABLE[30:].rename(columns={"Volume": "Change"}).to_csv(),
        "Line 32 is a header",
    ),
    "invalid_split_ratio": (build_csv(Split=["4:1", "1.2.3:1"] * 20), "Line 3 .* as its split"),
    "missing_date": (CSV_TEXT.replace("2024-06-03", ""), "Line 23 has prices but no date"),
    "invalid_number": (CSV_TEXT.replace("2024-06-03,", "2024-06-03,x"), "Line 23 .* not a number"),
    "extra_cell": (CSV_TEXT.replace("2024-06-03,", "2024-06-03,1,"), "Line 23 has more cells"),
}


def write_file(directory, content, file_name="abc.csv"):
    """Write the text or bytes `content`, and return the file's path as a source name."""
    path = directory / file_name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return str(path)


def assert_bars_equal(market, **expected_bars_by_ticker):
    assert not market.failures
    assert list(market.histories) == list(expected_bars_by_ticker)
    for ticker, expected_bars in expected_bars_by_ticker.items():
        pd.testing.assert_frame_equal(market.histories[ticker].bars, expected_bars, rtol=1e-12)


@pytest.fixture(params=["long", "fields_over_tickers", "tickers_over_fields", "flat", "parquet"])
def multi_ticker_file(request, tmp_path):
    """The path of a file with MULTI_TICKER_BARS, in each supported layout."""
    wide_table = pd.concat(MULTI_TICKER_BARS, axis=1, names=["Ticker", "Price"])
    path = tmp_path / ("all.parquet" if request.param == "parquet" else "all.csv")
    match request.param:
        case "long":
            pd.concat(MULTI_TICKER_BARS, names=["Symbol"]).sort_index(level="date", sort_remaining=False).to_csv(path)
        case "fields_over_tickers":
            wide_table.swaplevel(axis=1).to_csv(path)
        case "tickers_over_fields":
            wide_table.to_csv(path)
        case "flat":
            wide_table.set_axis([f"{ticker}_{field}" for ticker, field in wide_table], axis=1).to_csv(path)
        case "parquet":
            wide_table.to_parquet(path)
    return str(path)


@pytest.fixture
def mixed_directory(tmp_path):
    """The path of a directory with a valid price file, an invalid one, and a list of holdings."""
    write_file(tmp_path, CSV_TEXT)
    write_file(tmp_path, PRICE_TABLE.drop(columns="High").to_csv(), "bad.csv")
    write_file(tmp_path, "Symbol,Shares,Price,Date\nABC,10,99,2024-01-02", "holdings.csv")
    return str(tmp_path)


@pytest.fixture
def partitioned_directory(tmp_path):
    """The path of a directory with a README, and with BARS partitioned between abc.csv and update.csv."""
    write_file(tmp_path, PRICE_TABLE[:30].to_csv(index=False))
    write_file(tmp_path, UPDATE_CSV_TEXT, "update.csv")
    write_file(tmp_path, "My prices", "README.txt")
    return str(tmp_path)


@pytest.fixture
def path_traversal_markets(tmp_path, home):
    """The market data of two files, each with the ticker ../../x."""
    content = build_csv(Ticker="../../x")
    return [load_market_data(None, write_file(tmp_path, content, file_name)) for file_name in ("a.csv", "b.csv")]


@pytest.fixture
def unknown_columns_file(tmp_path):
    """The path of a file in CUSTOM_DATE_FORMAT whose date, high and close columns have unrecognised names."""
    content = build_csv_with_date_format(CUSTOM_DATE_FORMAT).replace(CSV_HEADER, "Wann,Open,Ylin,Low,Loppu,Volume")
    return write_file(tmp_path, content)


@pytest.mark.parametrize("variant", CSV_VARIANTS)
def test_load_csv_variant(tmp_path, variant):
    assert_bars_equal(load_market_data(None, write_file(tmp_path, CSV_VARIANTS[variant])), ABC=BARS)


@pytest.mark.parametrize(
    ("row", "expected_close"),
    [
        ("71.500;72.000;70.900;71.800;1.234.567", 71800),
        ("71.500;72.000;70.900;71.800;1,2M", 71800),
        ("71.5;72;70.9;71.825;1234567", 71.825),
        ("0.715;0.720;0.709;0.718;1234567", 0.718),
        ("151.234\t151.900\t150.875\t151.456\t1234", 151.456),
    ],
)
def test_load_infers_decimal_separator_from_other_cells(tmp_path, row, expected_close):
    delimiter = ";" if ";" in row else "\t"
    path = write_file(tmp_path, delimiter.join(PRICE_TABLE.columns) + f"\n2024-01-02{delimiter}{row}")
    assert load_market_data(None, path).bars_by_ticker["ABC"]["close"].tolist() == [expected_close]


@pytest.mark.parametrize(
    ("header", "encoding"),
    [
        ("日期,开盘价,最高价,最低价,收盘价,成交量", "gbk"),
        ("日付,始値,高値,安値,終値,出来高", "cp932"),
        ("날짜,시가,고가,저가,종가,거래량", "cp949"),
        ("Дата,Открытие,Максимум,Минимум,Закрытие,Объём", "cp1251"),
        ("Fecha,Apertura,Máximo,Mínimo,Último,Volumen", "cp1252"),
    ],
)
def test_load_header_in_legacy_encoding(tmp_path, header, encoding):
    path = write_file(tmp_path, f"{header}\n{CSV_BODY}".encode(encoding))
    assert_bars_equal(load_market_data(None, path), ABC=BARS)


@pytest.mark.parametrize("ticker", ["TeëGâvîMaçdî", "惶淀冷唉"])
def test_load_prefers_utf_8_to_legacy_encoding(tmp_path, ticker):
    path = write_file(tmp_path, PRICE_TABLE[:3].assign(ticker=ticker).to_csv(index=False))
    assert list(load_market_data(None, path).histories) == [ticker.upper()]


def test_load_workbook_with_sheet_per_ticker(tmp_path):
    path = tmp_path / "workbook.xlsx"
    with pd.ExcelWriter(path) as writer:
        pd.DataFrame({"Notes": ["text"]}).to_excel(writer, sheet_name="About")
        PRICE_TABLE.to_excel(writer, sheet_name="aa", index=False, startrow=2, startcol=1)
        PRICE_TABLE[5:].to_excel(writer, sheet_name="bb", index=False)
    assert_bars_equal(load_market_data(None, str(path)), AA=BARS, BB=BARS[5:])


def test_load_parquet_with_timezone_aware_index(tmp_path):
    path = tmp_path / "abc.parquet"
    BARS.tz_localize("Asia/Tokyo").to_parquet(path)
    assert_bars_equal(load_market_data(None, str(path)), ABC=BARS)


def test_load_multi_ticker_file(multi_ticker_file):
    assert_bars_equal(load_market_data(None, multi_ticker_file), **MULTI_TICKER_BARS)


def test_load_lists_available_tickers_for_absent_ticker(multi_ticker_file):
    assert "It holds LOW, BRK-B" in get_failure_messages(load_market_data(["GOOG"], multi_ticker_file))["GOOG"]


@pytest.mark.parametrize("column_order", [[0, 1, 2, 3, 4, 5], [1, 2, 3, 4, 5, 0]], ids=["date_first", "date_last"])
@pytest.mark.parametrize("date_name_template", ["Date", "{} Date"])
def test_load_wide_file_with_date_column_per_ticker(tmp_path, column_order, date_name_template):
    bars_by_ticker = {"AA": BARS[:30], "BB": BARS[5:], "CC": BARS[2:]}
    tables = [
        bars.add_prefix(f"{ticker} ").rename_axis(date_name_template.format(ticker)).reset_index().iloc[:, column_order]
        for ticker, bars in bars_by_ticker.items()
    ]
    path = write_file(tmp_path, pd.concat(tables, axis=1).to_csv(index=False))
    assert_bars_equal(load_market_data(None, path), **bars_by_ticker)


def test_load_isolates_failure_of_ticker_without_prices(tmp_path):
    wide_table = pd.concat({"AA": BARS, "EMPTY": BARS * np.nan}, axis=1, names=["Ticker", "Price"])
    market = load_market_data(None, write_file(tmp_path, wide_table.to_csv()))
    assert list(market.histories) == ["AA"]
    assert "no row with a date" in get_failure_messages(market)["EMPTY"]


def test_load_normalizes_ticker_column(tmp_path):
    content = build_csv(Ticker=["abc ", "\N{FULLWIDTH LATIN CAPITAL LETTER A}BC"] * 20)
    assert_bars_equal(load_market_data(None, write_file(tmp_path, content, "x.csv")), ABC=BARS)


def test_load_assigns_requested_ticker_to_single_file(tmp_path):
    assert_bars_equal(load_market_data(["goog"], write_file(tmp_path, CSV_TEXT)), GOOG=BARS)


def test_load_directory_isolates_failure_of_invalid_file(mixed_directory):
    market = load_market_data(None, mixed_directory)
    assert list(market.histories) == ["ABC"]
    assert "bad.csv" in get_failure_messages(market)["BAD"]


def test_load_directory_skips_non_price_file(mixed_directory):
    market = load_market_data(None, mixed_directory)
    assert market.tickers == ["ABC", "BAD"]
    assert "holdings.csv was skipped" in format_cause(market.skipped[0].cause)


def test_load_directory_ignores_files_of_unrequested_tickers(mixed_directory):
    assert_bars_equal(load_market_data(["abc"], mixed_directory), ABC=BARS)


def test_load_directory_merges_files_of_requested_ticker(partitioned_directory):
    assert_bars_equal(load_market_data(["ABC"], partitioned_directory), ABC=BARS)


def test_load_directory_reports_merged_files(partitioned_directory):
    findings = load_market_data(None, partitioned_directory).histories["ABC"].findings
    assert [format_finding(finding) for finding in findings] == ["joined from abc.csv, update.csv"]


def test_load_directory_reports_invalid_file_with_ticker_column(partitioned_directory, tmp_path):
    write_file(tmp_path, UPDATE_CSV_TEXT.replace("06-20", "06-40"), "update.csv")
    assert list(get_failure_messages(load_market_data(["ABC"], partitioned_directory))) == ["UPDATE"]


def test_load_directory_does_not_skip_corrupt_file_of_cached_ticker(partitioned_directory, tmp_path):
    load_market_data(None, partitioned_directory)
    write_file(tmp_path, UPDATE_CSV_TEXT.replace("06-20", "06-40"), "update.csv")
    write_file(tmp_path, "corrupt")
    assert load_market_data(None, partitioned_directory).tickers == ["ABC", "UPDATE"]


def test_cache_round_trips_ticker_with_path_separators(path_traversal_markets):
    for market in path_traversal_markets:
        assert cache.read_history(market.source_key, "../../X").bars.equals(BARS)


@pytest.mark.usefixtures("path_traversal_markets")
def test_cache_confines_ticker_to_one_file_per_source(tmp_path, home):
    assert [path.parent.parent for path in tmp_path.rglob("*X.parquet")] == [home / "bars"] * 2


@pytest.mark.parametrize("case_name", INVALID_CSV_CASES)
def test_load_rejects_invalid_csv(tmp_path, case_name):
    content, expected_message = INVALID_CSV_CASES[case_name]
    with pytest.raises(UserError, match=expected_message):
        load_market_data(None, write_file(tmp_path, content))


@pytest.mark.parametrize("file_name", ["x.xlsx", "x.parquet"])
def test_load_rejects_csv_with_binary_format_suffix(tmp_path, file_name):
    with pytest.raises(UserError, match="cannot be read"):
        load_market_data(None, write_file(tmp_path, CSV_TEXT, file_name))


def test_load_rejects_file_over_size_limit(tmp_path):
    path = tmp_path / "oversized.csv"
    with path.open("wb") as file:
        file.truncate(formats.MAX_UNCOMPRESSED_BYTES + 1)
    with pytest.raises(UserError, match="over 1 GiB"):
        load_market_data(None, str(path))


def test_load_sample_offline():
    market = load_market_data(None, "sample")
    assert list(market.histories) == ["^IXIC"]
    assert market.build_data_checks()[0].bar_count == 5031


def test_load_sample_lists_available_tickers_for_absent_ticker():
    assert "only ^IXIC and ^GSPC" in get_failure_messages(load_market_data(["GOOG"], "sample"))["GOOG"]


def test_load_suggests_columns_option_for_unknown_columns(unknown_columns_file):
    with pytest.raises(UserError, match=r"header 'Wann', 'Open', 'Ylin'.*--columns date=NAME,high=NAME,close=NAME"):
        load_market_data(None, unknown_columns_file)


def test_save_read_options_rejects_absent_column(unknown_columns_file):
    with pytest.raises(UserError, match="does not give a date and four prices"):
        save_read_options(unknown_columns_file, "date=wann,high=Ylin,close=Lopu", CUSTOM_DATE_FORMAT)


def test_load_applies_saved_read_options(unknown_columns_file):
    save_read_options(unknown_columns_file, "date=wann,high=Ylin,close=5", CUSTOM_DATE_FORMAT)
    assert_bars_equal(load_market_data(None, unknown_columns_file), ABC=BARS)


def test_load_headerless_file_with_column_numbers(tmp_path):
    path = write_file(tmp_path, CSV_BODY)
    save_read_options(path, "date=1,open=2,high=3,low=4,close=5,volume=6", None)
    assert_bars_equal(load_market_data(None, path), ABC=BARS)
