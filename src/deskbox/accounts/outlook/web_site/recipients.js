// Whom the To, Cc or Bcc fields hold, and the text in them that has not become a recipient.
(fields, marker) => {
  const people = fields.flatMap((field) => [...field.querySelectorAll(marker)]);
  const rest = fields.map((field) => field.cloneNode(true));
  for (const field of rest) field.querySelectorAll(marker).forEach((person) => person.remove());
  return {
    people: people.map((person) => [person.title, person.ariaLabel ?? "", person.textContent]),
    rest: rest.map((field) => field.textContent).join(""),
  };
};
