"""Where each budget stands and where it is heading. Pages, the API, alerts, exports and the close only render it."""

from scheduling.outlook.figures import Outlook, Outlooks, Point, Status, curve

__all__ = ["Outlook", "Outlooks", "Point", "Status", "curve"]
