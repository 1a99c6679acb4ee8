"""Answer a request with an exported model. This needs none of the model's code.

python examples/serve.py model.xjax request.nc forecast.nc
"""

import argparse
import sys

import xarray as xr

import xjax


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("model", help="a file that xjax.export has saved")
    parser.add_argument("request", help="a NetCDF file with the model's input")
    parser.add_argument("answer", help="the NetCDF file to write")
    args = parser.parse_args()
    try:
        answer = xjax.load(args.model)(xr.load_dataset(args.request))
    except (OSError, ValueError) as error:
        sys.exit(f"error: {error}")
    answer.to_netcdf(args.answer)
    print(f"Wrote {args.answer}, for", *answer.time.dt.strftime("%Y-%m-%d").values)


if __name__ == "__main__":
    main()
