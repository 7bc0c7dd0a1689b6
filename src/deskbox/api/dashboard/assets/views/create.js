// The dialog that creates a box.

import { call } from "../lib/api.js";
import { dialog, field, textInput } from "../lib/dialogs.js";
import { fill, h } from "../lib/dom.js";
import { splitList } from "../lib/format.js";
import { boxLink } from "../lib/router.js";
import { expectBox } from "../lib/store.js";
import { modeOptions } from "../tabs/network.js";

export function createBox() {
  const name = textInput({ maxLength: 48, placeholder: "research" });
  const template = h("select", h("option", { value: "" }, "None"));
  const images = h("datalist", { id: "images" });
  const image = textInput({ list: "images", placeholder: "The template's, or the server's default" });
  const rules = textInput({ value: "packages" });
  const rulesHint = "Hosts such as github.com or *.example.com. packages is pip, npm, apt and conda.";
  const allowed = field("Allow", rules, rulesHint);
  const onchange = () => (allowed.hidden = network.value !== "allowlist");
  const network = h("select", { onchange }, h("option", { value: "" }, "Default"), modeOptions());
  onchange();

  // Both lists are only suggestions, so the dialog works without them.
  call("GET", "/v1/templates").then(
    ({ templates }) => {
      const label = (each) => [each.name, each.description || each.image].filter(Boolean).join(" — ");
      template.append(...templates.map((each) => h("option", { value: each.name }, label(each))));
    },
    () => {},
  );
  const imageOption = (value) => h("option", { value });
  const offerImages = (found) => fill(images, found.images.flatMap((each) => each.names).map(imageOption));
  call("GET", "/v1/images").then(offerImages, () => {});

  async function submit() {
    const spec = {
      name: name.value.trim(),
      template: template.value,
      image: image.value.trim(),
      network: network.value,
      allow: !allowed.hidden && splitList(rules.value),
    };
    const box = await call("POST", "/v1/boxes", {
      body: Object.fromEntries(Object.entries(spec).filter(([, value]) => value)),
    });
    expectBox(box);
    if (name.isConnected) location.hash = boxLink(box, "terminal"); // unless the dialog was closed during a long pull
  }
  const fields = [
    field("Name", name),
    field("Template", template),
    field("Image", image, "Such as python:3.12. One that is not here is pulled first, which can take minutes."),
    images,
    field("Network", network),
    allowed,
  ];
  return dialog("New box", fields, { action: "Create", submit });
}
