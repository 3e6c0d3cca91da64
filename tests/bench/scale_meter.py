"""The podnic command, which also appends the size of each watch event to $WATCH_METER."""

import os

from podnic.cli.main import main
from podnic.store.kubernetes import watch


def metered(lines, meter):
    def read(response):
        for line in lines(response):
            os.write(meter, b"%d\n" % (len(line) + 1))
            yield line

    return read


if __name__ == "__main__":
    meter = os.open(os.environ["WATCH_METER"], os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    watch._lines = metered(watch._lines, meter)
    main()
