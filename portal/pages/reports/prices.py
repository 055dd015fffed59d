"""What a GPU-hour costs on each cluster."""

from collections.abc import Iterable

from django import forms
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.template.response import TemplateResponse
from django.utils import timezone

from budgets.access import Access
from budgets.periods import current_period
from portal.models import Price
from portal.pages.common.forms import Form
from portal.pages.common.page import action, form_page
from portal.pages.common.shown import Facts, require_as_shown
from portal.pages.reports.exports import frame
from portal.reports.prices import Prices, remove_price, set_price
from scheduling.models import Cluster


class PriceForm(Form):
    cluster = forms.TypedChoiceField()
    per_gpu_hour = forms.DecimalField(label="Price of a GPU-hour", decimal_places=4)
    currency = forms.CharField(max_length=3, help_text="A code such as USD. All prices share it.")
    starts_on = forms.DateField(
        label="From",
        widget=forms.DateInput({"type": "date"}, "%Y-%m-%d"),
        help_text="It holds until the cluster’s next price.",
    )


@form_page
def prices(request: HttpRequest, access: Access) -> HttpResponse:
    known = Prices()
    initial = {"currency": known.currency, "starts_on": timezone.localdate(current_period().starts_at)}
    form = PriceForm.of(request, initial=initial)
    form.offer_rows("cluster", Cluster.objects.all())
    if form.is_bound:
        access.require_leader()
    if form.is_valid():
        with form.showing_refusals():
            cluster, day = form.cleaned_data["cluster"], form.cleaned_data["starts_on"]
            require_as_shown(request, _facts(cluster.prices.filter(starts_on=day)), unlisted_was_empty=True)
            set_price(actor=access.user, **form.cleaned_data)
            return redirect("prices")
    context: dict[str, object] = {
        "form": form if access.is_leader else None,
        "prices": [(each, _facts([each])) for each in known.all],
    }
    context["facts"] = {"The currency": known.currency, **_facts(known.all)}
    return TemplateResponse(request, "reports/prices.html", frame(request) | context)


@action
def remove(request: HttpRequest, access: Access, pk: int) -> HttpResponse:
    price = get_object_or_404(Price, pk=pk)
    require_as_shown(request, _facts([price]))
    remove_price(actor=access.user, price=price)
    return redirect("prices")


def _facts(prices: Iterable[Price]) -> Facts:
    return {f"The price of {each.cluster} from {each.starts_on}": str(each) for each in prices}
